"""Tools that ask the owner for a dependency build or a push, and that read the answer."""

import asyncio
import time

from pydantic import Field

from hitch.common.callers import Scope
from hitch.common.errors import Code, HitchError
from hitch.common.locations import HAS_ENGINE
from hitch.common.values import Omissible, Value
from hitch.gate.approvals import pushes
from hitch.gate.approvals.proposals import (
    REMOTE_NAME,
    Approval,
    ApprovalStatus,
    HeldBuild,
    Proposal,
    show_in_full,
)
from hitch.policy.schema import Tier
from hitch.tools.commands import MAX_WAIT_MS, Wait
from hitch.tools.framework.tool import Arguments, Call, tool
from hitch.workspace.projects import project_of
from hitch.workspace.root import FileKind

POLL_SECONDS = 0.2


class ApprovalStatusArguments(Arguments):
    approval_id: str = Field(max_length=64)
    wait_ms: Wait = 0


class BuildArguments(Arguments):
    path: str = "."


class PushArguments(BuildArguments):
    remote: str = Field("origin", max_length=100, pattern=REMOTE_NAME)


class ApprovalReply(Value):
    approval_id: str
    status: ApprovalStatus
    summary: str
    change_id: Omissible[str]
    note: Omissible[str]
    hint: str


@tool("Check an approval", Scope.READ)
async def approval_status(call: Call, arguments: ApprovalStatusArguments) -> ApprovalReply:
    """What became of an approvalId. Waits up to wait_ms for the owner's decision."""
    deadline = call.arrived + min(arguments.wait_ms, MAX_WAIT_MS) / 1000
    find = call.services.approvals.find
    while True:
        approval = await asyncio.to_thread(find, arguments.approval_id, call.caller.identity)
        is_pending = approval.status in (ApprovalStatus.WAITING, ApprovalStatus.RUNNING)
        if not is_pending or time.monotonic() + POLL_SECONDS > deadline:
            return _to_reply(approval)
        await asyncio.sleep(POLL_SECONDS)


@tool("Request a dependency build", Scope.RUN, Tier.WRITE_EXEC)
def request_build(call: Call, arguments: BuildArguments) -> ApprovalReply:
    """Ask the owner to install, for run_command, the dependencies that the manifests of the
    project at `path` name. Edit the manifest first."""
    project = project_of(call.workspace.resolve(arguments.path).expect(FileKind.DIR))
    project.require(Tier.WRITE_EXEC)
    if not HAS_ENGINE:
        message = "This hitch runs with no engine, so it builds no dependencies."
        raise HitchError(Code.NOT_AVAILABLE, message, "Tell the owner what is missing.")
    lines = [
        f"Install the dependencies of {project.location}, as `hitch env build` does.",
        "Install scripts will have a network and the project's permitted files.",
        "Changes to the manifests are shown before anything is installed.",
    ]
    summary = f"Install the dependencies of {project.name or call.workspace.name}"
    proposal = Proposal(HeldBuild(project=str(project)), summary, show_in_full(lines))
    return _ask_owner(call, "request_build", proposal)


@tool("Request a push", Scope.WRITE, Tier.WRITE)
def request_push(call: Call, arguments: PushArguments) -> ApprovalReply:
    """Ask the owner to push the current branch, as committed now, of the repository that holds
    `path`. remote is a configured remote's name. It is never forced."""
    repository = pushes.require_repository(call.workspace, arguments.path)
    repository.project.require(Tier.WRITE)
    return _ask_owner(call, "request_push", pushes.propose_push(repository, arguments.remote))


def _ask_owner(call: Call, name: str, proposal: Proposal) -> ApprovalReply:
    return _to_reply(call.services.approvals.ask(call.make_requester(name), proposal))


def _to_reply(approval: Approval) -> ApprovalReply:
    return ApprovalReply.model_validate(approval, from_attributes=True)
