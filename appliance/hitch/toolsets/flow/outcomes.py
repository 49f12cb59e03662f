"""What the outcome of a call means for its step: above all, whether it may be made again."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

from pydantic import ConfigDict, Field

from hitch.common import replies
from hitch.common.errors import Code, HitchError
from hitch.common.values import Value
from hitch.gate.approvals.proposals import ApprovalStatus
from hitch.policy.schema import Tier
from hitch.sandbox import verification
from hitch.sandbox.jobs.job import Job, JobStatus, job_result
from hitch.tools.framework.tool import Tool
from hitch.tools.framework.tool_io import ToolReply, ToolResult, error_result, success_result
from hitch.toolsets.flow.model import CheckpointKind, StepCheckpoint, StepProblem, StepStatus

MAX_OUTPUT_CHARS = replies.REPLY_CHARS
# The tools that start a job. A step that only reads or feeds another's job does not follow it.
JOB_TOOLS = ("run_command", "git_commit")

_HELD_BACK = (Code.APPROVAL_REQUIRED, Code.PAUSED)
_IN_DOUBT = (
    *(Code.BUSY, Code.JOB_LOST, Code.INTERNAL_ERROR, Code.INTERRUPTED),
    *(Code.MACHINE_UNREACHABLE, Code.MACHINE_FAILED),
)
# Asking again would only fill the audit trail, or press the owner.
_REFUSED = (
    *(Code.INVALID_ARGUMENTS, Code.INSUFFICIENT_SCOPE, Code.MODE_DISABLED, Code.POLICY_DENIED),
    *(Code.APPROVAL_CLOSED, Code.COMMAND_DENIED, Code.PROTECTED_PATH, Code.COMMIT_REFUSED),
    *(Code.ACCESS_DENIED_SENSITIVE_FILE, Code.PATH_OUTSIDE_WORKSPACE),
    *(Code.DISPATCH_UNAUTHORIZED, Code.DISPATCH_UNVERIFIED),
)


@dataclass(frozen=True)
class StepOutcome:
    state: StepStatus
    problem: StepProblem | None = None
    # As JSON.
    output: str = "null"
    may_retry: bool = False
    checkpoint: StepCheckpoint | None = None

    @classmethod
    def of(cls, state: StepStatus, error: HitchError, output: str = "null") -> Self:
        return cls(state, to_problem(error_result(error)), output)

    @classmethod
    def of_failed_command(cls, how: str, outcome: ToolResult, may_retry: bool) -> Self:
        hint = "The step's output has what it printed."
        problem = StepProblem(error=Code.CHECK_FAILED, message=f"The command {how}.", hint=hint)
        return cls(StepStatus.FAILED, problem, outcome.text, may_retry)


class ApprovalAnswer(Value):
    """What a step needs to know of an approval, here or on another machine."""

    model_config = ConfigDict(extra="ignore")

    status: ApprovalStatus
    summary: str
    hint: str
    change_id: str | None = Field(None, max_length=64)
    note: str | None = None


class _ApprovedOutput(Value):
    approval_id: str
    change_id: str | None


def judge_call(tool: Tool, outcome: ToolResult, was_cut_off: bool = False) -> StepOutcome:
    if not outcome.is_error:
        if len(outcome.text) <= MAX_OUTPUT_CHARS:
            return StepOutcome(StepStatus.SUCCEEDED, output=outcome.text)
        message = f"Its output was over {MAX_OUTPUT_CHARS:,} characters, and is not kept."
        return StepOutcome.of(
            StepStatus.SUCCEEDED, HitchError(Code.TOO_LARGE, message, "Ask for less.")
        )
    problem = to_problem(outcome)
    # A full queue, or git's lock.
    had_no_turn = problem.error == Code.BUSY and tool.name in JOB_TOOLS and not was_cut_off
    if problem.error in _HELD_BACK or had_no_turn:
        return StepOutcome(StepStatus.WAITING, problem)
    if problem.error in _IN_DOUBT and tool.tier is not Tier.READONLY:
        return StepOutcome(StepStatus.UNCERTAIN, problem)
    return StepOutcome(StepStatus.FAILED, problem, may_retry=problem.error not in _REFUSED)


def judge_job(tool: Tool, job: Job, arguments: Mapping[str, Any]) -> StepOutcome:
    """Returns what the end of a job here means for its step."""
    status = job.execution.status
    try:
        report = job_result(job)
        if tool.name == "git_commit" and status is not JobStatus.STOPPED:
            return judge_call(
                tool, success_result(ToolReply(verification.verification_result(job)))
            )
    except HitchError as error:
        return judge_call(tool, error_result(error))
    outcome = success_result(ToolReply(report))
    if status is JobStatus.OK:
        return judge_withheld(outcome.data, arguments, outcome.text) or judge_call(tool, outcome)
    how = "was stopped" if report.stopped else f"exited with {report.exit_code}"
    how = "timed out" if report.timed_out else how
    return StepOutcome.of_failed_command(how, outcome, not report.stopped)


def judge_withheld(
    untrusted: Mapping[str, Any], arguments: Mapping[str, Any], output: str, is_remote: bool = False
) -> StepOutcome | None:
    """Returns None unless a command's result lists changes that should have been written.

    The step waits if one approval can write them all. Otherwise it fails, and is not retried,
    since the rest of its changes have been written.
    """
    withheld = untrusted.get("withheld")
    if not (withheld and isinstance(withheld, list)) or arguments.get("keep_changes") is False:
        return None
    entries = [each if isinstance(each, dict) else {} for each in withheld]
    lost = [each for each in entries if not each.get("approvalId")]
    first = (lost or entries)[0]
    message = (
        "The command ran, but not all of its changes were written: "
        f"{str(first.get('path'))[:300]} ({str(first.get('reason'))[:100]})."
    )
    if lost:
        hint = "Its output lists them. If none is needed, give the step keep_changes=false."
        return StepOutcome.of(
            StepStatus.FAILED, HitchError(Code.WRITE_FAILED, message, hint), output
        )
    approval_id = str(first["approvalId"])[:64]
    owner = "the other machine's owner" if is_remote else "the owner"
    hint = f"Ask {owner} to run `hitch approve {approval_id}`. The command does not run again."
    request = StepCheckpoint(awaits=CheckpointKind.CHANGES, id=approval_id, is_remote=is_remote)
    return _wait_for_approval(request, message, hint, output)


def judge_approval(
    answer: ApprovalAnswer, request: StepCheckpoint, output: str
) -> StepOutcome | None:
    """Returns None if the step has to be called again. What hitch carries out itself never is."""
    status = answer.status
    if status in (ApprovalStatus.WAITING, ApprovalStatus.RUNNING):
        return _wait_for_approval(
            request, f"The owner is asked: {answer.summary}", answer.hint, output
        )
    if status is ApprovalStatus.DONE and request.awaits is CheckpointKind.CHANGES:
        return StepOutcome(StepStatus.SUCCEEDED, output=output)
    # A call's approval is done, with no change, once an identical call has used it.
    if status is ApprovalStatus.DONE and (
        answer.change_id or request.awaits is CheckpointKind.REQUEST
    ):
        done = _ApprovedOutput(approval_id=request.id, change_id=answer.change_id)
        return StepOutcome(StepStatus.SUCCEEDED, output=done.model_dump_json())
    if (
        status in (ApprovalStatus.REJECTED, ApprovalStatus.FAILED)
        or request.awaits is CheckpointKind.CHANGES
    ):
        message = f"The request {request.id} is closed as {status}. {answer.note or ''}".strip()
        error = HitchError(Code.APPROVAL_CLOSED, message, answer.hint)
        return StepOutcome.of(StepStatus.FAILED, error, output)
    return None


def _wait_for_approval(
    request: StepCheckpoint, message: str, hint: str, output: str
) -> StepOutcome:
    # Another machine's id would be looked for here.
    approval_id = None if request.is_remote else request.id
    error = HitchError(Code.APPROVAL_REQUIRED, message, hint, approval_id)
    return StepOutcome(
        StepStatus.WAITING, to_problem(error_result(error)), output, checkpoint=request
    )


def to_problem(outcome: ToolResult) -> StepProblem:
    data = outcome.data
    return StepProblem(
        error=data["error"],
        message=replies.head(data["message"], 8000),
        hint=replies.head(data["hint"], 1000),
        approval_id=data.get("approvalId"),
    )
