"""Follows a step that calls another machine, whose jobs and approvals count like local ones."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Any

from pydantic import ValidationError

from hitch.common.callers import Scope
from hitch.common.errors import Code, HitchError
from hitch.tools.framework.call_records import ASKING_TOOLS
from hitch.tools.framework.tool import Call, Tool
from hitch.tools.framework.tool_io import ToolResult
from hitch.tools.pipeline import TOOLS_BY_NAME, call_nested
from hitch.toolsets.flow import outcomes
from hitch.toolsets.flow.model import CheckpointKind, StepCheckpoint, StepStatus
from hitch.toolsets.flow.outcomes import JOB_TOOLS, ApprovalAnswer, StepOutcome

RELAY_TOOL = "machine_call"
# Each poll is an audited call, and a cancellation is noticed only between polls.
_POLL_MS = 10_000
# These say nothing about the job or the request that was polled, so it can be polled again.
_NO_ANSWER = (
    *(Code.APPROVAL_REQUIRED, Code.APPROVAL_CLOSED, Code.PAUSED, Code.INSUFFICIENT_SCOPE),
    *(Code.BUSY, Code.MACHINE_UNREACHABLE, Code.MACHINE_UNAUTHORIZED, Code.MACHINE_FAILED),
)


def scope_to_read(tool: Tool, untrusted_input: Mapping[str, Any]) -> Scope:
    """Returns the scope that a client needs to read a step's output."""
    if tool.name != RELAY_TOOL:
        return tool.scope
    # A reference or a gateway tool could be any tool, so it needs the widest scope.
    remote_tool = TOOLS_BY_NAME.get(str(untrusted_input.get("tool")))
    return remote_tool.scope if isinstance(remote_tool, Tool) else Scope.RUN


@dataclass(frozen=True)
class RemoteStep:
    call: Call
    # The arguments of `machine_call`, with their references filled in.
    arguments: Mapping[str, Any]
    is_halted: Callable[[], bool]
    save: Callable[[StepCheckpoint], Awaitable[None]]

    async def finish(self, result: ToolResult) -> StepOutcome:
        """Follows the job or approval that the step's successful call started there."""
        tool, untrusted = self.arguments["tool"], result.data.get("result")
        if untrusted is None and tool in JOB_TOOLS:
            return self._uncertain("its result was too long to read")
        untrusted = untrusted or {}
        if tool in JOB_TOOLS and untrusted.get("status") == "running":
            job = _remote_checkpoint(CheckpointKind.JOB, untrusted.get("jobId"))
            await self.save(job)
            return await self._follow_job(job)
        if tool in ASKING_TOOLS:
            request = _remote_checkpoint(CheckpointKind.REQUEST, untrusted.get("approvalId"))
            await self.save(request)
            return await self._check_approval(request, "null") or self._uncertain("it has ended")
        return self._judge(result)

    async def resume(self, checkpoint: StepCheckpoint, output: str) -> StepOutcome | None:
        """Follows an earlier attempt's job or approval. Returns None if the call must be sent."""
        if checkpoint.awaits is CheckpointKind.JOB:
            return await self._follow_job(checkpoint)
        return await self._check_approval(checkpoint, output)

    async def _follow_job(self, job: StepCheckpoint) -> StepOutcome:
        while True:
            if is_last := self.is_halted():
                result = await self._call("control_job", job_id=job.id, action="stop")
            else:
                result = await self._call("read_job", job_id=job.id, wait_ms=_POLL_MS)
            if result.is_error:
                return self._unanswered(result, job, "null")
            if "result" not in result.data:
                return self._uncertain("its result was too long to read")
            if result.data["result"].get("status") != "running":
                return self._judge(result)
            if is_last:
                return self._uncertain("it did not stop")

    def _judge(self, result: ToolResult) -> StepOutcome:
        """Returns what a finished call's result means for the step."""
        untrusted, tool = result.data.get("result", {}), self.arguments["tool"]
        if tool in JOB_TOOLS and untrusted.get("exitCode", 0) != 0:
            if untrusted.get("stopped") and self.is_halted():
                return StepOutcome(StepStatus.WAITING, output=result.text)
            may_retry = not untrusted.get("stopped")
            return StepOutcome.from_failed_command("did not exit with 0", result, may_retry)
        if tool == "git_commit" and "error" in (untrusted.get("sequel") or {}):
            return StepOutcome.from_failed_command("passed, but the commit failed", result, False)
        if tool in ("run_command", "call_capability"):
            held = outcomes.judge_withheld(
                untrusted, self._remote_arguments, result.text, is_remote=True
            )
            if held:
                return held
        return StepOutcome(StepStatus.SUCCEEDED, output=result.text)

    async def _check_approval(self, request: StepCheckpoint, output: str) -> StepOutcome | None:
        result = await self._call("approval_status", approval_id=request.id)
        if result.is_error:
            return self._unanswered(result, request, output)
        try:
            answer = ApprovalAnswer.model_validate(result.data.get("result"))
        except ValidationError:
            return self._uncertain(f"the answer about {request.id} cannot be read")
        hint = f"On {self.arguments['machine']}: {answer.hint}"
        return outcomes.judge_approval(answer.model_copy(update={"hint": hint}), request, output)

    def _unanswered(
        self, result: ToolResult, checkpoint: StepCheckpoint, output: str
    ) -> StepOutcome:
        """Keeps the checkpoint while the machine may still know it, so nothing is sent twice."""
        problem = outcomes.to_problem(result)
        if problem.error not in _NO_ANSWER or self.is_halted():
            return self._uncertain(problem.message)
        return StepOutcome(StepStatus.WAITING, problem, output, checkpoint=checkpoint)

    def _uncertain(self, why: str) -> StepOutcome:
        message = f"The end of its call on {self.arguments['machine']} was not seen: {why}"
        error = HitchError(Code.JOB_LOST, message, "It may have taken effect, or still run.")
        return StepOutcome.from_error(StepStatus.UNCERTAIN, error)

    @property
    def _remote_arguments(self) -> Mapping[str, Any]:
        return self.arguments.get("arguments") or {}

    async def _call(self, tool: str, **arguments: object) -> ToolResult:
        arguments["workspace"] = self._remote_arguments.get("workspace")
        relayed = {"machine": self.arguments["machine"], "tool": tool, "arguments": arguments}
        return await call_nested(self.call, RELAY_TOOL, relayed)


def _remote_checkpoint(awaits: CheckpointKind, untrusted_id: object) -> StepCheckpoint:
    return StepCheckpoint(awaits=awaits, id=str(untrusted_id), is_remote=True)
