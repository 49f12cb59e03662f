from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, BadParameter, Context, Option, Typer

from hitch_cli.commands import Json
from hitch_cli.common.terminal import answer, say

if TYPE_CHECKING:
    from hitch.audit.store import AuditQuery

SHOWN = 50
FOLLOW_SECONDS = 25

audit_app = Typer()


@audit_app.callback(invoke_without_command=True)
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
    from hitch.audit.chain import canonical_json
    from hitch_cli.admin import audit_log
    from hitch_cli.deploy.stack import Stack

    asked = _selection(since, workspace, kind=kind, decision=decision, tool=tool, client=client)
    stack, shown, end = Stack.current(), canonical_json if ndjson else audit_log.format_record, 0
    owner = stack.admin_client() if follow else None
    with audit_log.open_log(stack) as pages:
        if limit or not ndjson:
            records, end = audit_log.read_latest(pages, asked, limit or SHOWN)
            nothing = [] if follow or ndjson else ["No record matches."]
            answer(as_json, {"records": records}, *([*map(shown, records)] or nothing))
        elif not follow:
            for record in audit_log.read_forward(pages, asked):
                say(shown(record))
    if owner:
        waiting = partial(audit_log.fetch_page, owner, wait=FOLLOW_SECONDS)
        with suppress(KeyboardInterrupt):
            for record in audit_log.read_forward(waiting, asked, end, endless=True):
                say(shown(record))


@audit_app.command()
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
    from hitch.audit import chain
    from hitch.audit.store import AuditQuery
    from hitch_cli.admin import audit_log
    from hitch_cli.deploy.stack import Stack

    saved = None if head is None else chain.parse_head(head)
    if file:
        found = chain.verify_chain(audit_log.read_export(file), saved)
    else:
        with audit_log.open_log(Stack.current()) as pages:
            found = chain.verify_chain(audit_log.read_forward(pages, AuditQuery()), saved)
    verdict = f"The chain is whole: {found.count:,} record{'s' * (found.count != 1)}"
    verdict += ", with the saved head." if saved else "."
    if found.first > 1:
        verdict += f" Those before {found.first} were pruned."
    fields = {"count": found.count, "first": found.first, "head": str(found.head)}
    answer(as_json, fields, verdict, f"Head: {found.head}")


def _selection(since: str | None, workspace: str | None, **filters: str | None) -> "AuditQuery":
    from pydantic import ValidationError

    from hitch.audit.store import AuditQuery
    from hitch.common.errors import HitchError
    from hitch.policy.settings import Registration
    from hitch_cli.admin import audit_log, workspaces
    from hitch_cli.deploy.instance import Instance

    if workspace:
        # One that is no longer registered is still found by the name or id on record.
        with suppress(HitchError):
            named = workspaces.find_workspace(
                workspace, workspaces.list_workspaces(Instance.current())
            )
            workspace = Registration(root=named.root_path).id
    start = None if since is None else audit_log.parse_time(since)
    try:
        return AuditQuery.model_validate(filters | {"workspace": workspace, "since": start})
    except ValidationError as error:
        problem = error.errors()[0]
        raise BadParameter(problem["msg"], param_hint=f"--{problem['loc'][0]}") from error
