"""One call of one step, as the client that runs the flow, and the job that it starts."""

import asyncio
import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from hitch.errors import Code, HitchError
from hitch.sandbox.jobs.job import Job
from hitch.tools import dispatch, nesting
from hitch.tools.recording import ASKING_TOOLS
from hitch.tools.tool import Call, Tool
from hitch.toolsets.flow import endings, references, remote
from hitch.toolsets.flow.endings import JOB_TOOLS, Ending
from hitch.toolsets.flow.flow import State, Step
from hitch.toolsets.flow.store import Flows

# How often a running job's client is looked for.
LOOK_SECONDS = 1.0

_REVOKED = Ending.of(
    State.WAITING,
    HitchError(
        Code.INSUFFICIENT_SCOPE,
        "The client that ran this flow is no longer connected.",
        "One that is connected can resume it.",
    ),
)


@dataclass
class Attempt:
    call: Call
    flows: Flows
    flow_id: str
    step: Step
    is_halted: Callable[[], bool]

    async def made(self, approval_id: str | None) -> Ending:
        """`approval_id` is what the step was waiting for."""
        if approval_id and (answered := await asyncio.to_thread(self._answer, approval_id)):
            return answered
        try:
            tool, arguments = await asyncio.to_thread(self._prepared)
        except HitchError as error:
            return Ending.of(State.FAILED, error)
        started = time.monotonic()
        outcome = await nesting.nested(self.call, tool.name, arguments)
        data = outcome.data
        if data.get("error") == Code.INSUFFICIENT_SCOPE and await self._is_revoked():
            return _REVOKED
        if not outcome.is_error:
            if tool.name in JOB_TOOLS and data.get("jobId"):
                return await self._followed(tool, data["jobId"])
            if remote.has_job(tool, outcome):
                return await remote.followed(self.call, arguments, outcome, self.is_halted)
            # Such a step ends with the owner's answer.
            if tool.name in ASKING_TOOLS:
                return await asyncio.to_thread(self._answer, data["approvalId"]) or _REVOKED
        # The loop's clock may be a little ahead of this one.
        was_cut_off = time.monotonic() - started > dispatch.MAX_CALL_SECONDS * 0.9
        return endings.of_call(tool, outcome, was_cut_off)

    def _answer(self, approval_id: str) -> Ending | None:
        try:
            return endings.of_approval(self.call.services.approvals.find(approval_id))
        except HitchError:
            message = f"What became of {approval_id} is no longer on record."
            error = HitchError(Code.NOT_FOUND, message, "It may have taken effect.")
            return Ending.of(State.UNCERTAIN, error)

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

    async def _followed(self, tool: Tool, job_id: str) -> Ending:
        job = await asyncio.to_thread(self.call.find_job, job_id)
        self.step = self.step.but(job_id=job_id)
        try:
            await asyncio.to_thread(self.flows.note, self.flow_id, self.step)
            while job.is_running and not (self.is_halted() or await self._is_revoked()):
                await job.wait(time.monotonic() + LOOK_SECONDS, self.is_halted)
        finally:
            was_left = job.is_running
            await self._stop(job)
        ending = await asyncio.to_thread(endings.of_job, tool, job)
        report = job.execution.report
        if was_left and report and report.stopped:
            # Its changes were withheld. In a cancelled flow, a waiting step is cancelled.
            return Ending(State.WAITING, output=ending.output) if self.is_halted() else _REVOKED
        return ending

    async def _stop(self, job: Job) -> None:
        if job.is_running:
            await asyncio.to_thread(self.call.services.commands.stop, job)
            await job.wait(math.inf)

    async def _is_revoked(self) -> bool:
        return not await asyncio.to_thread(self.call.is_still_granted)
