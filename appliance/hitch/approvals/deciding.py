"""The owner's yes, under the policy of that moment."""

from hitch.approvals import writes
from hitch.approvals.approval import Approval, Build, Proposal, Push, Status, ToolCall, Writes
from hitch.approvals.store import Approvals, closed
from hitch.errors import Code, HitchError
from hitch.policy.schema import Decision, Policy, Tier
from hitch.workspace.changes.gate import Gate
from hitch.workspace.registry import Workspaces


def require_permitted(policy: Policy, tool: str) -> None:
    if policy.decision(tool) is Decision.DENY:
        hint = "Work without it. No approval can lift this."
        raise HitchError(Code.POLICY_DENIED, f"Policy denies {tool}.", hint)


def checked(approvals: Approvals, approval: Approval, digest: str, policy: Policy) -> Proposal:
    """What the owner was shown, if it can still be approved."""
    proposal = approvals.proposal(approval)
    if proposal is None or approval.status is not Status.WAITING:
        raise closed(approval)
    if digest != proposal.digest:
        message = f"That digest is not of what {approval.approval_id} holds. Nothing was done."
        raise HitchError(Code.CONFLICT, message, "Look at the request again.")
    require_permitted(policy, approval.tool)
    return proposal


def carry_out(
    approvals: Approvals, approval: Approval, proposal: Proposal, gate: Gate, workspaces: Workspaces
) -> None:
    """The bridge's part. A call is left for its client to repeat, a build or push for the host."""
    name, running = approval.approval_id, [Status.RUNNING]
    status = Status.APPROVED if isinstance(proposal.subject, ToolCall) else Status.RUNNING
    approvals.move(name, [Status.WAITING], status)
    try:
        match proposal.subject:
            case Writes() as held:
                workspace = workspaces.select(approval.workspace_id)
                summary = f"Approved: {approval.summary}"
                record = writes.land(gate, workspace, held, proposal.contents, summary)
                note, change_id = (record.note, record.id) if record else (None, None)
                approvals.move(name, running, Status.DONE, note, change_id)
            case Build(project=project):
                workspaces.select(approval.workspace_id).resolve(project).require(Tier.WRITE_EXEC)
            case Push(project=project):
                workspaces.select(approval.workspace_id).resolve(project).require(Tier.WRITE)
    except HitchError as error:
        note = f"{error.code}: {error.message}".encode(errors="replace").decode()
        approvals.move(name, running, Status.FAILED, note)
        raise
