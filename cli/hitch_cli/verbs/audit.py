from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, BadParameter, Context, Option, Typer

from hitch_cli.terminal import answer, say
from hitch_cli.verbs import Json

if TYPE_CHECKING:
    from hitch.audit.pages import Selection

SHOWN = 50
FOLLOW_SECONDS = 25

app = Typer()


@app.callback(invoke_without_command=True)
def audit(
    context: Context,
    kind: Annotated[str | None, Option(metavar="K", help="Such as call, change or grant.")] = None,
    decision: Annotated[str | None, Option(metavar="D", help="Such as allowed or refused.")] = None,
    tool: Annotated[str | None, Option(metavar="NAME", help="Such as run_command.")] = None,
    client: Annotated[str | None, Option(metavar="C", help="A name or id.")] = None,
    workspace: Annotated[
        str | None, Option("--workspace", "-w", metavar="W", help="A name, id or folder.")
    ] = None,
    since: Annotated[str | None, Option(metavar="WHEN", help="Such as 2h or 2026-03-01.")] = None,
    limit: Annotated[
        int | None,
        Option("--limit", "-n", min=1, metavar="N", help="The last N. Default: 50; exported, all."),
    ] = None,
    follow: Annotated[bool, Option("--follow", "-f", help="Go on until Ctrl+C.")] = False,
    ndjson: Annotated[bool, Option("--ndjson", help="Export whole records, one a line.")] = False,
    as_json: Json = False,
) -> None:
    """Show who called, changed and was granted what. It also works while hitch is stopped.

    \b
    Examples:
      hitch audit --decision refused --since 2h
      hitch audit --tool run_command -f
      hitch audit --ndjson > trail.ndjson
      hitch audit verify
    """
    if context.invoked_subcommand:
        if any(context.params.values()):
            raise BadParameter("verify checks the whole trail, and its own options follow it.")
        return
    if as_json and (follow or ndjson):
        raise BadParameter("--json prints one object. To follow or export, use --ndjson.")
    from hitch.audit.chain import canonical
    from hitch_cli.audit import reading, source, words
    from hitch_cli.stack import Stack

    asked = _selection(since, workspace, kind=kind, decision=decision, tool=tool, client=client)
    stack, shown, end = Stack.current(), canonical if ndjson else words.line, 0
    owner = stack.owner() if follow else None
    with source.opened(stack) as pages:
        if limit or not ndjson:
            records, end = reading.latest(pages, asked, limit or SHOWN)
            nothing = [] if follow or ndjson else ["No record matches."]
            answer(as_json, {"records": records}, *([*map(shown, records)] or nothing))
        elif not follow:
            for record in reading.onward(pages, asked):
                say(shown(record))
    if owner:
        waiting = partial(reading.served, owner, wait=FOLLOW_SECONDS)
        with suppress(KeyboardInterrupt):
            for record in reading.onward(waiting, asked, end, endless=True):
                say(shown(record))


@app.command()
def verify(
    file: Annotated[
        Path | None, Argument(metavar="[FILE]", help="An export, in place of the trail.")
    ] = None,
    head: Annotated[
        str | None, Option(metavar="SEQ:HASH", help="A head that you saved elsewhere.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Name the first record that was altered, removed or moved, or else print the head.

    Only a saved head shows that the end was cut off, or that the whole chain was written anew.

    \b
    Examples:
      hitch audit verify
      hitch audit verify trail.ndjson --head "$(cat saved-head)"
    """
    from hitch.audit import verification
    from hitch.audit.pages import Selection
    from hitch_cli.audit import reading, source
    from hitch_cli.stack import Stack

    saved = None if head is None else verification.saved_head(head)
    if file:
        found = verification.verify(reading.exported(file), saved)
    else:
        with source.opened(Stack.current()) as pages:
            found = verification.verify(reading.onward(pages, Selection()), saved)
    verdict = f"The chain is whole: {found.count:,} record{'s' * (found.count != 1)}"
    verdict += ", with the saved head." if saved else "."
    if found.first > 1:
        verdict += f" Those before {found.first} were pruned."
    fields = {"count": found.count, "first": found.first, "head": str(found.head)}
    answer(as_json, fields, verdict, f"Head: {found.head}")


def _selection(since: str | None, workspace: str | None, **filters: str | None) -> "Selection":
    from pydantic import ValidationError

    from hitch.audit.pages import Selection
    from hitch.errors import HitchError
    from hitch.settings import Registration
    from hitch_cli import registry
    from hitch_cli.audit import words
    from hitch_cli.instance import Instance

    if workspace:
        # One that is no longer registered is still found by the name or id on record.
        with suppress(HitchError):
            named = registry.named(workspace, registry.entries(Instance.current()))
            workspace = Registration(root=named.root_path).id
    start = None if since is None else words.moment(since)
    try:
        return Selection.model_validate(filters | {"workspace": workspace, "since": start})
    except ValidationError as error:
        problem = error.errors()[0]
        raise BadParameter(problem["msg"], param_hint=f"--{problem['loc'][0]}") from error
