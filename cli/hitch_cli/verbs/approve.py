from typing import Annotated

from typer import Option

from hitch_cli.terminal import answer
from hitch_cli.verbs import Json
from hitch_cli.verbs.approvals import ApprovalId


def approve(
    approval_id: ApprovalId,
    yes: Annotated[bool, Option("--yes", "-y", help="Show it, but do not ask.")] = False,
    as_json: Json = False,
) -> None:
    """Show a request in full, ask, and carry it out.

    An approval covers exactly what is shown, once. A build or a push runs here, on the host.

    \b
    Example:
      hitch approve apr_5c1e09a7b3d2
    """
    from hitch_cli.approvals import approving
    from hitch_cli.stack import Stack

    done = approving.approve(Stack.current(), approval_id, asks=not yes)
    said = f"Done: {done['summary']}"
    if done["changeId"]:
        said = (
            f"Written. `hitch undo {done['changeId']}` takes it back. {done['note'] or ''}".strip()
        )
    elif done["kind"] == "call":
        said = f"Approved. {done['clientName']} may now make this call, once."
    answer(as_json, done, said)
