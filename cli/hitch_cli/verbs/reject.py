from typing import Annotated

from typer import BadParameter, Option

from hitch_cli.terminal import answer
from hitch_cli.verbs import Json
from hitch_cli.verbs.approvals import ApprovalId


def reject(
    approval_id: ApprovalId,
    reason: Annotated[str | None, Option(metavar="TEXT", help="The model is told this.")] = None,
    as_json: Json = False,
) -> None:
    """Refuse a request, and drop what it holds.

    \b
    Example:
      hitch reject apr_5c1e09a7b3d2 --reason "Leave the workflow as it is"
    """
    from hitch.approvals.approval import MAX_NOTE_CHARS
    from hitch_cli.approvals.requests import Request
    from hitch_cli.stack import Stack

    if reason and len(reason) > MAX_NOTE_CHARS:
        raise BadParameter(f"--reason takes up to {MAX_NOTE_CHARS} characters.")
    done = Request(Stack.current().owner(), approval_id).reject(reason)
    answer(as_json, done, f"Rejected {done['approvalId']}: {done['summary']}")
