"""What the outcome of a call means for its step: above all, whether it may be made again."""

from dataclasses import dataclass
from typing import Self

from hitch import replies
from hitch.approvals.approval import Approval, Status
from hitch.errors import Code, HitchError
from hitch.policy.schema import Tier
from hitch.sandbox import verification
from hitch.sandbox.jobs import execution
from hitch.sandbox.jobs.job import Job
from hitch.sandbox.jobs.results import result
from hitch.tools.outcome import Outcome, Reply, failure, success
from hitch.tools.tool import Tool
from hitch.toolsets.flow.flow import Problem, State
from hitch.values import Value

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
class Ending:
    state: State
    problem: Problem | None = None
    # As JSON.
    output: str = "null"
    may_retry: bool = False

    @classmethod
    def of(cls, state: State, error: HitchError, output: str = "null") -> Self:
        return cls(state, _problem(failure(error)), output)

    @classmethod
    def of_failed_command(cls, how: str, outcome: Outcome, may_retry: bool) -> Self:
        hint = "The step's output has what it printed."
        problem = Problem(error=Code.CHECK_FAILED, message=f"The command {how}.", hint=hint)
        return cls(State.FAILED, problem, outcome.text, may_retry)


class _Approved(Value):
    approval_id: str
    change_id: str | None


def of_call(tool: Tool, outcome: Outcome, was_cut_off: bool = False) -> Ending:
    if not outcome.is_error:
        if len(outcome.text) <= MAX_OUTPUT_CHARS:
            return Ending(State.SUCCEEDED, output=outcome.text)
        message = f"Its output was over {MAX_OUTPUT_CHARS:,} characters, and is not kept."
        return Ending.of(State.SUCCEEDED, HitchError(Code.TOO_LARGE, message, "Ask for less."))
    problem = _problem(outcome)
    # A full queue, or git's lock.
    had_no_turn = problem.error == Code.BUSY and tool.name in JOB_TOOLS and not was_cut_off
    if problem.error in _HELD_BACK or had_no_turn:
        return Ending(State.WAITING, problem)
    if problem.error in _IN_DOUBT and tool.tier is not Tier.READONLY:
        return Ending(State.UNCERTAIN, problem)
    return Ending(State.FAILED, problem, may_retry=problem.error not in _REFUSED)


def of_job(tool: Tool, job: Job) -> Ending:
    """Of one that has ended."""
    status = job.execution.status
    try:
        report = result(job)
        if tool.name == "git_commit" and status is not execution.Status.STOPPED:
            return of_call(tool, success(Reply(verification.outcome(job))))
    except HitchError as error:
        return of_call(tool, failure(error))
    outcome = success(Reply(report))
    if status is execution.Status.OK:
        return of_call(tool, outcome)
    how = "was stopped" if report.stopped else f"exited with {report.exit_code}"
    how = "timed out" if report.timed_out else how
    return Ending.of_failed_command(how, outcome, not report.stopped)


def of_approval(approval: Approval) -> Ending | None:
    """None if the step has to be called again. What hitch carries out itself never is."""
    if approval.status is Status.REJECTED:
        return Ending.of(State.FAILED, approval.refusal(""))
    if approval.kind == "call" or approval.status in (Status.EXPIRED, Status.LAPSED):
        return None
    if approval.status is Status.DONE:
        done = _Approved(approval_id=approval.approval_id, change_id=approval.change_id)
        return Ending(State.SUCCEEDED, output=done.model_dump_json())
    if approval.status is Status.FAILED:
        error = HitchError(Code.APPROVAL_CLOSED, approval.note or "It failed.", approval.hint)
        return Ending.of(State.FAILED, error)
    return Ending.of(State.WAITING, approval.refusal(f"The owner is asked: {approval.summary}"))


def _problem(outcome: Outcome) -> Problem:
    data = outcome.data
    return Problem(
        error=data["error"],
        message=replies.head(data["message"], 8000),
        hint=replies.head(data["hint"], 1000),
        approval_id=data.get("approvalId"),
    )
