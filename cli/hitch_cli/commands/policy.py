"""`hitch policy`: checks the policy, explains its decisions, and allows hidden files."""

import os
from pathlib import Path
from typing import Annotated

from typer import Argument, BadParameter, Option, Typer

from hitch_cli.commands import Json
from hitch_cli.common.terminal import answer

policy_app = Typer(help="Check the policy, ask what it decides, and allow a hidden file.")


@policy_app.command()
def check(
    file: Annotated[
        str | None, Argument(metavar="[FILE]", help="A policy, a .c2c.json or a .c2cignore.")
    ] = None,
    team: Annotated[bool, Option("--team", help="Check FILE as a team policy.")] = False,
    as_json: Json = False,
) -> None:
    """Validate a policy file, or else every file that `hitch up` would read.

    It needs no engine and no running hitch.

    \b
    Examples:
      hitch policy check
      hitch policy check --team policy.yaml
    """
    from hitch_cli.admin.policy.check import check_file, check_instance
    from hitch_cli.admin.policy.summaries import clamp_lines
    from hitch_cli.deploy.instance import Instance

    if team and not file:
        raise BadParameter("--team needs a FILE.")
    found = check_file(Path(file), team) if file else check_instance(Instance.current())
    lines = (*(f"Valid: {each}" for each in found.files), *clamp_lines(found.clamped))
    answer(as_json, found.model_dump(mode="json"), *lines)


@policy_app.command()
def explain(
    subject: Annotated[
        str, Argument(metavar="PATH|TOOL", help="A path in a workspace, or a tool's name.")
    ],
    as_json: Json = False,
) -> None:
    """Show which rule, in which file and line, decides about a path or a tool.

    \b
    Examples:
      hitch policy explain tests/certs/server.pem
      hitch policy explain run_command
    """
    from hitch_cli.admin.policy.explain import explain_subject
    from hitch_cli.deploy.instance import Instance

    instance = Instance.current()
    found = explain_subject(instance, instance.config(), subject)
    lines = (f"{found.subject}: {found.verdict}", *(f"  {rule}" for rule in found.rules))
    answer(as_json, found.model_dump(mode="json"), *lines)


@policy_app.command()
def allow(
    path: Annotated[
        str | None, Argument(metavar="[PATH]", help="The hidden file, or a folder with some.")
    ] = None,
    everywhere: Annotated[
        bool,
        Option("--everywhere", help="Allow the path in every workspace, whatever its content."),
    ] = False,
    tracked: Annotated[
        bool, Option("--tracked", help="Allow the hidden files that git tracks, in PATH or here.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Let the model and its commands see a hidden file, or the hidden files in a folder.

    It applies to that workspace only. A tracked file is allowed only while it has the committed
    content. The entries go into your policy file, which is created if you have none. If hitch is
    running, they apply at once.

    \b
    Examples:
      hitch policy allow tests/certs/server.pem
      hitch policy allow --tracked
    """
    from hitch.policy.patterns import literal_pattern
    from hitch_cli.admin.policy.allow import apply_allowance, draft_allowance
    from hitch_cli.admin.policy.summaries import allowance_lines
    from hitch_cli.deploy.instance import Instance

    if not (path or tracked):
        raise BadParameter("Give a PATH, or --tracked.")
    instance, path = Instance.current(), path or os.getcwd()
    with instance.lock():
        config = instance.config()
        if not (new := draft_allowance(instance, config, [path], everywhere, tracked)):
            what = "no tracked file there is" if tracked else "nothing there is"
            answer(as_json, {"changed": False}, f"{path}: {what} hidden, so nothing was changed.")
            return
        is_applied = apply_allowance(instance, config, new)
    fields = {
        "changed": True,
        "file": str(new.file),
        "pattern": literal_pattern(new.allowed[0].path),
        "allowed": [each.path for each in new.allowed],
        "stillHidden": [each.path for each in new.still_hidden],
        "workspace": None if everywhere else new.root,
        "applied": is_applied,
    }
    when = "now" if is_applied else "from the next `hitch up`"
    answer(as_json, fields, *allowance_lines(new, everywhere), f"This is in force {when}.")
