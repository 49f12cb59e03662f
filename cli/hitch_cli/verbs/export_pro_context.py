from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from hitch.errors import Code, HitchError
from hitch_cli.terminal import answer
from hitch_cli.verbs import Json
from hitch_cli.verbs.execute_handoff import Project


def export_pro_context(
    paths: Annotated[
        list[str] | None, Argument(metavar="[PATH]...", help="Files and folders to include.")
    ] = None,
    workspace: Project = Path(),
    glob: Annotated[
        str | None, Option(metavar="PATTERN", help="Narrows the folders, as in *.{ts,tsx}.")
    ] = None,
    task: Annotated[str, Option(metavar="TEXT", help="What the model is to do.")] = "",
    diff: Annotated[bool, Option(help="Include the uncommitted changes.")] = True,
    max_bytes: Annotated[
        int | None, Option(metavar="N", help="The bundle's size at most. 400000 by default.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Bundle files and the diff, for a model that cannot call tools.

    Writes .ai-bridge/pro-context.md. What policy denies stays out of it.

    \b
    Examples:
      hitch export-pro-context src/login.py tests --task 'Why does the login loop?'
      hitch export-pro-context --glob '*.py' --no-diff
    """
    from hitch.handoff.bundle import Choice, bundle
    from hitch.handoff.folder import FOLDER, Name
    from hitch.tools.outcome import validated
    from hitch_cli.handoff.site import Site
    from hitch_cli.instance import Instance

    site = Site.find(Instance.current(), workspace)
    here = Path(site.place.folder.location)
    given = {"paths": [str(here / path) for path in paths or ()], "glob": glob, "task": task}
    choice = validated("A bundle", Choice, given | {"include_diff": diff, "max_bytes": max_bytes})
    data, contents = bundle(site.workspace, site.project, choice)
    if paths and contents.omitted and not contents.files:
        message = f"Nothing that you named can be exported. {contents.omitted[0].reason}"
        raise HitchError(Code.INVALID_ARGUMENTS, message, "Name files that the model may read.")
    record = site.write_context(data)
    file = site.location / FOLDER / Name.CONTEXT
    more = contents.total_omitted - len(contents.omitted)
    answer(
        as_json,
        contents.model_dump() | {"path": str(file), "changeId": record.id if record else None},
        f"Wrote {file}: {contents.files} file(s), {contents.size_bytes:,} bytes.",
        *(f"Not whole, or left out: {each.path}: {each.reason}" for each in contents.omitted),
        *([f"And {more} more."] if more else []),
    )
