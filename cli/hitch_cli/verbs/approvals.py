from typing import Annotated

from typer import Argument, Option

from hitch_cli.terminal import answer
from hitch_cli.verbs import Json

ApprovalId = Annotated[str, Argument(metavar="ID", show_default=False)]


def approvals(
    approval_id: Annotated[str | None, Argument(metavar="[ID]", show_default=False)] = None,
    closed: Annotated[bool, Option("--all", help="Also those that wait no more.")] = False,
    as_json: Json = False,
) -> None:
    """List what waits for your approval, newest first, or show one request in full.

    \b
    Examples:
      hitch approvals
      hitch approvals apr_5c1e09a7b3d2
    """
    from hitch_cli.approvals.requests import Request, in_full, line
    from hitch_cli.stack import Stack

    owner = Stack.current().owner()
    if approval_id is not None:
        approval = Request(owner, approval_id).shown()
        answer(as_json, approval, *in_full(approval, approval["lines"]))
        return
    listed = owner.call("GET", f"approvals?closed={closed}")
    answer(as_json, listed, *([*map(line, listed["approvals"])] or ["Nothing waits for you."]))
