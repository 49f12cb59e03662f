"""Decides what a call's result means for its step, above all whether it may be called again."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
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

_WAITS_FOR_OWNER = (Code.APPROVAL_REQUIRED, Code.PAUSED)
_UNCERTAIN = (
    *(Code.BUSY, Code.JOB_LOST, Code.INTERNAL_ERROR, Code.INTERRUPTED),
    *(Code.MACHINE_UNREACHABLE, Code.MACHINE_FAILED),
)
# Retrying these would only fill the audit log, or pester the owner.
_REFUSED = (
    *(Code.INVALID_ARGUMENTS, Code.INSUFFICIENT_SCOPE, Code.MODE_DISABLED, Code.POLICY_DENIED),
    *(Code.APPROVAL_CLOSED, Code.COMMAND_DENIED, Code.PROTECTED_PATH, Code.COMMIT_REFUSED),
    *(Code.ACCESS_DENIED_SENSITIVE_FILE, Code.PATH_OUTSIDE_WORKSPACE),
    *(Code.DISPATCH_UNAUTHORIZED, Code.DISPATCH_UNVERIFIED),
)


@dataclass(frozen=True)
class StepOutcome:
    """How one attempt at a step ended."""

    status: StepStatus
    problem: StepProblem | None = None
    # As JSON.
    output: str = "null"
    may_retry: bool = False
    checkpoint: StepCheckpoint | None = None

    @classmethod
    def from_error(cls, status: StepStatus, error: HitchError, output: str = "null") -> Self:
        return cls(status, to_problem(error_result(error)), output)

    @classmethod
    def from_failed_command(cls, how: str, result: ToolResult, may_retry: bool) -> Self:
        hint = "The step's output has what it printed."
        problem = StepProblem(error=Code.CHECK_FAILED, message=f"The command {how}.", hint=hint)
        return cls(StepStatus.FAILED, problem, result.text, may_retry)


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


def judge_call(tool: Tool, result: ToolResult, was_cut_off: bool = False) -> StepOutcome:
    """Returns what the result of a call that started no job means for its step."""
    if not result.is_error:
        if len(result.text) <= MAX_OUTPUT_CHARS:
            return StepOutcome(StepStatus.SUCCEEDED, output=result.text)
        message = f"Its output was over {MAX_OUTPUT_CHARS:,} characters, and is not kept."
        error = HitchError(Code.TOO_LARGE, message, "Ask for less.")
        return StepOutcome.from_error(StepStatus.SUCCEEDED, error)
    problem = to_problem(result)
    # The job never started: the queue was full, or git's lock was taken.
    never_started = problem.error == Code.BUSY and tool.name in JOB_TOOLS and not was_cut_off
    if problem.error in _WAITS_FOR_OWNER or never_started:
        return StepOutcome(StepStatus.WAITING, problem)
    if problem.error in _UNCERTAIN and tool.tier is not Tier.READONLY:
        return StepOutcome(StepStatus.UNCERTAIN, problem)
    return StepOutcome(StepStatus.FAILED, problem, may_retry=problem.error not in _REFUSED)


def judge_job(tool: Tool, job: Job, arguments: Mapping[str, Any]) -> StepOutcome:
    """Returns what the end of a job on this machine means for its step."""
    status = job.record.status
    try:
        report = job_result(job)
        if tool.name == "git_commit" and status is not JobStatus.STOPPED:
            return judge_call(
                tool, success_result(ToolReply(verification.verification_result(job)))
            )
    except HitchError as error:
        return judge_call(tool, error_result(error))
    result = success_result(ToolReply(report))
    if status is JobStatus.OK:
        return judge_withheld(result.data, arguments, result.text) or judge_call(tool, result)
    how = "was stopped" if report.stopped else f"exited with {report.exit_code}"
    how = "timed out" if report.timed_out else how
    return StepOutcome.from_failed_command(how, result, not report.stopped)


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
        error = HitchError(Code.WRITE_FAILED, message, hint)
        return StepOutcome.from_error(StepStatus.FAILED, error, output)
    approval_id = str(first["approvalId"])[:64]
    owner = "the other machine's owner" if is_remote else "the owner"
    hint = f"Ask {owner} to run `hitch approve {approval_id}`. The command does not run again."
    request = StepCheckpoint(awaits=CheckpointKind.CHANGES, id=approval_id, is_remote=is_remote)
    return _wait_for_approval(request, message, hint, output)


def judge_approval(
    answer: ApprovalAnswer, request: StepCheckpoint, output: str
) -> StepOutcome | None:
    """Returns what the state of an approval means for its step, or None to call it again.

    A request that hitch carries out itself once it is approved is never called again.
    """
    status, awaits = answer.status, request.awaits
    if status in (ApprovalStatus.WAITING, ApprovalStatus.RUNNING):
        message = f"The owner is asked: {answer.summary}"
        return _wait_for_approval(request, message, answer.hint, output)
    if status is ApprovalStatus.DONE and awaits is CheckpointKind.CHANGES:
        return StepOutcome(StepStatus.SUCCEEDED, output=output)
    # A call's approval is done, with no change, once an identical call has used it.
    if status is ApprovalStatus.DONE and (answer.change_id or awaits is CheckpointKind.REQUEST):
        done = _ApprovedOutput(approval_id=request.id, change_id=answer.change_id)
        return StepOutcome(StepStatus.SUCCEEDED, output=done.model_dump_json())
    is_refused = status in (ApprovalStatus.REJECTED, ApprovalStatus.FAILED)
    if is_refused or awaits is CheckpointKind.CHANGES:
        message = f"The request {request.id} is closed as {status}. {answer.note or ''}".strip()
        error = HitchError(Code.APPROVAL_CLOSED, message, answer.hint)
        return StepOutcome.from_error(StepStatus.FAILED, error, output)
    return None


def _wait_for_approval(
    request: StepCheckpoint, message: str, hint: str, output: str
) -> StepOutcome:
    # Another machine's id is left out, since a client would look it up on this one.
    approval_id = None if request.is_remote else request.id
    error = HitchError(Code.APPROVAL_REQUIRED, message, hint, approval_id)
    return replace(StepOutcome.from_error(StepStatus.WAITING, error, output), checkpoint=request)


def to_problem(result: ToolResult) -> StepProblem:
    data = result.data
    return StepProblem(
        error=data["error"],
        message=replies.head(data["message"], 8000),
        hint=replies.head(data["hint"], 1000),
        approval_id=data.get("approvalId"),
    )
