"""Commands for reviewing the model's work: approvals, approve, reject, changes and undo."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, BadParameter, Option

from hitch_cli.commands import Json
from hitch_cli.common.terminal import answer, format_time, note

if TYPE_CHECKING:
    from hitch_cli.admin.change_log import ChangeLog


ApprovalId = Annotated[
    str,
    Argument(metavar="ID", show_default=False, help="The request's id, from `hitch approvals`."),
]

ChangeIds = Annotated[
    list[str] | None,
    Argument(metavar="[ID]...", show_default=False, help="Changes' ids, from `hitch changes`."),
]
Conversation = Annotated[
    str | None,
    Option(
        metavar="LABEL",
        help="Take all changes of one conversation that are not undone, by its label in the list.",
    ),
]
WorkspaceFilter = Annotated[
    str | None,
    Option(
        "--workspace",
        "-w",
        metavar="W",
        help="The workspace's name, id or folder. Default: the one that you are in, else all.",
    ),
]


def approvals(
    approval_id: Annotated[
        str | None, Argument(metavar="[ID]", show_default=False, help="A request to show in full.")
    ] = None,
    closed: Annotated[
        bool, Option("--all", help="Also list the requests that are closed.")
    ] = False,
    as_json: Json = False,
) -> None:
    """List the requests that wait for your approval, newest first, or show one in full.

    \b
    Examples:
      hitch approvals
      hitch approvals apr_5c1e09a7b3d2
    """
    from hitch_cli.admin.approvals import ApprovalClient, format_details, format_summary
    from hitch_cli.deploy.stack import Stack

    admin = Stack.current().admin_client()
    if approval_id is not None:
        approval = ApprovalClient(admin, approval_id).fetch()
        answer(as_json, approval, *format_details(approval, approval["lines"]))
        return
    listed = admin.get("approvals", closed=closed)
    lines = [format_summary(each) for each in listed["approvals"]]
    answer(as_json, listed, *(lines or ["Nothing waits for you."]))


def approve(
    approval_id: ApprovalId,
    yes: Annotated[bool, Option("--yes", "-y", help="Show the request, but do not ask.")] = False,
    as_json: Json = False,
) -> None:
    """Show a request in full, ask, and carry it out.

    An approval covers exactly what is shown, once. A build or a push runs here, on the host.

    \b
    Example:
      hitch approve apr_5c1e09a7b3d2
    """
    from hitch_cli.admin import approving
    from hitch_cli.deploy.stack import Stack

    done = approving.approve(Stack.current(), approval_id, may_ask=not yes)
    message = f"Done: {done['summary']}"
    if done["changeId"] and done["kind"] == "build":
        message += f". `hitch undo {done['changeId']}` takes back its change to the lock files."
    elif done["changeId"]:
        message = (
            f"Written. `hitch undo {done['changeId']}` takes it back. {done['note'] or ''}".strip()
        )
    elif done["kind"] == "call":
        message = f"Approved. {done['clientName']} may now make this call, once."
    answer(as_json, done, message)


def reject(
    approval_id: ApprovalId,
    reason: Annotated[
        str | None, Option(metavar="TEXT", help="A reason, which the model is told.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Refuse a request, and discard the change that it holds.

    \b
    Example:
      hitch reject apr_5c1e09a7b3d2 --reason "Leave the workflow as it is"
    """
    from hitch.gate.approvals.proposals import MAX_NOTE_CHARS
    from hitch_cli.admin.approvals import ApprovalClient, format_outcome
    from hitch_cli.deploy.stack import Stack

    if reason and len(reason) > MAX_NOTE_CHARS:
        raise BadParameter(f"--reason takes up to {MAX_NOTE_CHARS} characters.")
    done = ApprovalClient(Stack.current().admin_client(), approval_id).reject(reason)
    answer(
        as_json, done, f"Rejected {done['approvalId']}: {done['summary']}", *format_outcome(done)
    )


def changes(
    change_ids: ChangeIds = None,
    workspace: WorkspaceFilter = None,
    conversation: Conversation = None,
    limit: Annotated[
        int, Option("--limit", "-n", min=1, max=500, help="How many changes to list.")
    ] = 20,
    as_json: Json = False,
) -> None:
    """List what hitch wrote to your files, newest first, or show changes as one diff.

    \b
    Examples:
      hitch changes
      hitch changes chg_5c1e09a7b3d2
      hitch changes --conversation 3fa9c1d2
    """
    if chosen := _choose_changes(change_ids, workspace, conversation):
        shown = _open_change_log(None).show(chosen)
        heads = [line for each in shown["changesets"] for line in _change_lines(each)]
        answer(as_json, shown, *heads, *shown["diff"])
        return
    listed = _open_change_log(workspace).latest(limit)
    lines = [_change_line(each) for each in listed]
    answer(as_json, {"changesets": listed}, *(lines or ["Nothing has been changed."]))


def undo(
    change_ids: ChangeIds = None,
    workspace: WorkspaceFilter = None,
    conversation: Conversation = None,
    as_json: Json = False,
) -> None:
    """Undo changes, all or none: by default the last one that has not been undone.

    Later edits are kept. If one touches the same lines, nothing is written. A handoff's status
    files are undone only by their id.

    \b
    Examples:
      hitch undo
      hitch undo chg_5c1e09a7b3d2 chg_77d04e1b9a60
      hitch undo --conversation 3fa9c1d2
    """
    log, chosen = _open_change_log(workspace), _choose_changes(change_ids, workspace, conversation)
    done = log.undo(chosen) if chosen else log.undo_last()
    if skipped := done.get("skipped"):
        note(f"Passed over what can no longer be undone: {', '.join(skipped)}.")
    if done["alreadyUndone"]:
        answer(as_json, done, f"{done['undone']} was undone already, by {done['changeId']}.")
    else:
        answer(as_json, done, f"Undid {done['undone']}: {done['summary']}", *written_lines(done))


def _choose_changes(
    change_ids: list[str] | None, workspace: str | None, conversation: str | None
) -> list[str]:
    if conversation is None:
        return change_ids or []
    if change_ids:
        raise BadParameter("Give either ids or --conversation.")
    return _open_change_log(workspace).list_conversation(conversation)


def written_lines(result: dict[str, Any]) -> Iterator[str]:
    for change in result["changes"]:
        yield f"  {change['action']} {change['path']}"
    if more := result["totalChanges"] - len(result["changes"]):
        yield f"  and {more} more"
    yield from _note_lines(result)


def _open_change_log(workspace: str | None) -> "ChangeLog":
    from hitch_cli.admin.change_log import ChangeLog
    from hitch_cli.admin.workspaces import select_root
    from hitch_cli.deploy.instance import Instance

    instance = Instance.current()
    return ChangeLog(instance, select_root(instance, workspace))


def _note_lines(result: dict[str, Any]) -> list[str]:
    return [f"note: {result['note']}"] if "note" in result else []


def _change_lines(change: dict[str, Any]) -> list[str]:
    return [_change_line(change), *_note_lines(change)]


def _change_line(change: dict[str, Any]) -> str:
    when = format_time(change["createdAt"], "%b %d %H:%M")
    count = change["totalChanges"]
    state = f"{count} path{'s' * (count != 1)}" + ", bookkeeping" * change.get("bookkeeping", False)
    if change["undoneBy"] or change.get("expired"):
        state += ", undone" if change["undoneBy"] else ", can no longer be undone"
    author = " #".join(filter(None, [change["clientName"], change["conversation"]]))
    facts = (change["changeId"], when, change["workspaceName"], author, f"({state})")
    return "  ".join([*filter(None, facts), change["summary"]])
