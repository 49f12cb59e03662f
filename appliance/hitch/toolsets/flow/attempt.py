"""One call of one step, as the client that runs the flow, and the job that it starts."""

import asyncio
import math
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from hitch import replies
from hitch.errors import Code, HitchError
from hitch.sandbox.jobs.job import Job
from hitch.tools import dispatch, nesting
from hitch.tools.recording import ASKING_TOOLS
from hitch.tools.tool import Call, Tool
from hitch.toolsets.flow import endings, references, remote
from hitch.toolsets.flow.endings import JOB_TOOLS, ApprovalAnswer, Ending
from hitch.toolsets.flow.flow import Awaited, Checkpoint, State, Step
from hitch.toolsets.flow.remote import RemoteStep
from hitch.toolsets.flow.store import Flows

# How often a running job's client is looked for.
LOOK_SECONDS = 1.0

_REVOKED = Ending.of(
    State.WAITING,
    HitchError(
        Code.INSUFFICIENT_SCOPE,
        "The connection that ran this flow no longer has its workspace.",
        "If the owner shares the workspace again, that connection can resume it.",
    ),
)


@dataclass
class Attempt:
    call: Call
    flows: Flows
    flow_id: str
    step: Step
    is_halted: Callable[[], bool]

    async def make(self, before: Step) -> Ending:
        """Takes up what the step's last attempt left under way, or else calls its tool."""
        checkpoint = _find_checkpoint(before)
        try:
            tool, arguments = await asyncio.to_thread(self._prepared)
        except HitchError as error:
            return replace(Ending.of(State.FAILED, error), checkpoint=checkpoint)
        elsewhere = RemoteStep(self.call, arguments, self.is_halted, self._save)
        if checkpoint:
            await self._save(checkpoint)
            output = replies.compact(
                await asyncio.to_thread(self.flows.output, self.flow_id, self.step.id)
            )
            if checkpoint.is_remote:
                ending = await elsewhere.resume(checkpoint, output)
            else:
                ending = await asyncio.to_thread(self._check_approval, checkpoint, output)
            if ending:
                return ending
            await self._save(None)
        return await self._call_tool(tool, arguments, elsewhere)

    async def _call_tool(
        self, tool: Tool, arguments: dict[str, Any], elsewhere: RemoteStep
    ) -> Ending:
        started = time.monotonic()
        outcome = await nesting.nested(self.call, tool.name, arguments)
        data = outcome.data
        if data.get("error") == Code.INSUFFICIENT_SCOPE and await self._is_revoked():
            return _REVOKED
        if not outcome.is_error:
            if tool.name in JOB_TOOLS and data.get("jobId"):
                return await self._followed(tool, arguments, data["jobId"])
            if tool.name == remote.RELAY:
                return await elsewhere.finish(outcome)
            # Such a step ends with the owner's answer.
            if tool.name in ASKING_TOOLS:
                request = Checkpoint(awaits=Awaited.REQUEST, id=data["approvalId"])
                return await asyncio.to_thread(self._check_approval, request, "null") or _REVOKED
        # The loop's clock may be a little ahead of this one.
        was_cut_off = time.monotonic() - started > dispatch.MAX_CALL_SECONDS * 0.9
        return endings.of_call(tool, outcome, was_cut_off)

    async def _save(self, checkpoint: Checkpoint | None) -> None:
        """Stores the checkpoint at once, so that it outlasts a crash."""
        self.step = self.step.but(checkpoint=checkpoint)
        await asyncio.to_thread(self.flows.note, self.flow_id, self.step)

    def _check_approval(self, request: Checkpoint, output: str) -> Ending | None:
        try:
            approval = self.call.services.approvals.find(request.id)
        except HitchError:
            message = f"What became of {request.id} is no longer on record."
            error = HitchError(Code.NOT_FOUND, message, "It may have taken effect.")
            return Ending.of(State.UNCERTAIN, error, output)
        if approval.is_for_host:
            request = Checkpoint(awaits=Awaited.REQUEST, id=request.id)
        answer = ApprovalAnswer.model_validate(approval.model_dump() | {"hint": approval.hint})
        return endings.of_approval(answer, request, output)

    def _prepared(self) -> tuple[Tool, dict[str, Any]]:
        tool = nesting.find(self.call.services.settings, self.step.capability)
        given = self.flows.input(self.flow_id, self.step.id)
        outputs = {id: self.flows.output(self.flow_id, id) for id in references.sources(given)}
        arguments = references.filled(given, lambda each: references.looked_up(each, outputs))
        if tool.name in JOB_TOOLS:
            # So that the job is known at once, and can be stopped.
            arguments["wait_ms"] = 0
        if tool.name == "run_command" and arguments.get("interactive") is None:
            arguments["interactive"] = False
        return tool, arguments

    async def _followed(self, tool: Tool, arguments: dict[str, Any], job_id: str) -> Ending:
        job = await asyncio.to_thread(self.call.find_job, job_id)
        self.step = self.step.but(job_id=job_id)
        try:
            await asyncio.to_thread(self.flows.note, self.flow_id, self.step)
            while job.is_running and not (self.is_halted() or await self._is_revoked()):
                await job.wait(time.monotonic() + LOOK_SECONDS, self.is_halted)
        finally:
            await self._stop(job)
        ending = await asyncio.to_thread(endings.of_job, tool, job, arguments)
        report = job.execution.report
        # A revocation stops the grant's jobs itself, perhaps before this loop has noticed it.
        if report and report.stopped and (self.is_halted() or await self._is_revoked()):
            # Its changes were withheld. In a cancelled flow, a waiting step is cancelled.
            return Ending(State.WAITING, output=ending.output) if self.is_halted() else _REVOKED
        return ending

    async def _stop(self, job: Job) -> None:
        if job.is_running:
            await asyncio.to_thread(self.call.services.commands.stop, job)
            await job.wait(math.inf)

    async def _is_revoked(self) -> bool:
        return not await asyncio.to_thread(self.call.is_still_granted)


def _find_checkpoint(step: Step) -> Checkpoint | None:
    """Returns the stored checkpoint, or one for the approval that the step's error names."""
    if step.checkpoint:
        return step.checkpoint
    if step.awaited:
        return Checkpoint(awaits=Awaited.CALL, id=step.awaited)
    return remote.find_remote_approval(step.problem)
