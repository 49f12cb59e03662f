"""`hitch approve`: show, ask, and carry out on the host what the bridge cannot."""

import sys
import termios
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from hitch.approvals.approval import Build, Push, Status
from hitch.errors import Code, HitchError
from hitch.sandbox.dependencies.messages import Place
from hitch.workspace.registry import Workspaces
from hitch_cli.approvals.pushing import Pushing
from hitch_cli.approvals.requests import Approval, Request, in_full
from hitch_cli.dependencies import build, report
from hitch_cli.stack import Stack
from hitch_cli.terminal import note


@dataclass(frozen=True)
class _Plan:
    lines: list[str]
    work: Callable[[], None] | None = None


def approve(stack: Stack, approval_id: str, asks: bool) -> Approval:
    request = Request(stack.owner(), approval_id)
    approval = request.shown()
    if approval["status"] != Status.WAITING:
        message = f"{approval_id} is {approval['status']}, so nothing was done."
        raise HitchError(Code.APPROVAL_CLOSED, message, "`hitch approvals` lists what waits.")
    plan = _plan(stack, approval, asks)
    note(*in_full(approval, plan.lines))
    if asks:
        _require_yes(approval_id)
    approved = request.approve(approval["digest"], on_host=plan.work is not None)
    if plan.work is None:
        return approved
    try:
        plan.work()
    except BaseException as error:
        with suppress(HitchError):
            Request(stack.owner(), approval_id).finish(_for_the_model(error))
        raise
    # Found anew, since a build may have restarted the bridge.
    return Request(stack.owner(), approval_id).finish(None)


def _plan(stack: Stack, approval: Approval, asks: bool) -> _Plan:
    match approval["kind"]:
        case "push":
            workspace = Workspaces(stack.in_force()[0]).select(approval["workspaceId"])
            pushing = Pushing.of(workspace, Push.model_validate(approval["subject"]))
            return _Plan(pushing.lines(), pushing.run)
        case "build":
            stack.require_engine()
            project = Build.model_validate(approval["subject"]).project
            place = Place(workspace=approval["workspaceId"], cwd=project)
            return _Plan(approval["lines"], partial(_build, stack, place, asks))
    return _Plan(approval["lines"])


def _build(stack: Stack, place: Place, asks: bool) -> None:
    standing = build.show(stack, place).standing
    place = place.model_copy(update={"choices": standing.built and standing.built.choices})
    outcome = build.build(stack, place, standing.parts, may_ask=asks)
    note(*(report.built(outcome.built) if outcome.built else ["No manifest asks for anything."]))


def _require_yes(approval_id: str) -> None:
    # What is shown where nobody looks has not been seen.
    if not (sys.stdin.isatty() and sys.stderr.isatty()):
        message = "There is no terminal to ask on, so nothing was approved."
        raise HitchError(Code.APPROVAL_REQUIRED, message, "Run it in a terminal, or add --yes.")
    # What was typed before the request was shown is no answer to it.
    termios.tcflush(sys.stdin, termios.TCIFLUSH)
    print("Approve? [y/N] ", end="", file=sys.stderr, flush=True)
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        hint = f"To tell the model no: `hitch reject {approval_id}`."
        raise HitchError(Code.APPROVAL_REQUIRED, "It was not approved, and still waits.", hint)


def _for_the_model(error: BaseException) -> str:
    """What a program on the host said may hold an address or a secret, so it is not passed on."""
    if not isinstance(error, HitchError):
        return "The owner stopped it."
    told = error.message if error.code is Code.PUSH_FAILED else "The owner has the details."
    return f"{error.code}: {told}"
