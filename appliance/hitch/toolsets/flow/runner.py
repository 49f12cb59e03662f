"""MERGED: write one docstring for this file.

One call of one step, as the client that runs the flow, and the job that it starts.

One run of a flow: each step starts when those that it needs have succeeded.

The flows that this bridge is running. Each outlives the call that began it.
"""

import asyncio
import logging
import math
import time
from collections.abc import Callable, Collection
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from hitch.audit import records
from hitch.audit.records import now_ms
from hitch.common import replies
from hitch.common.errors import Code, HitchError
from hitch.policy.schema import Toolset
from hitch.sandbox.jobs.job import Job
from hitch.tools.framework import pipeline
from hitch.tools.framework.call_records import ASKING_TOOLS
from hitch.tools.framework.tool import Call, Services, Tool
from hitch.toolsets.flow import outcomes, planning, remote
from hitch.toolsets.flow.model import (
    CheckpointKind,
    Flow,
    FlowStatus,
    FlowStep,
    StepCheckpoint,
    StepStatus,
)
from hitch.toolsets.flow.outcomes import JOB_TOOLS, ApprovalAnswer, StepOutcome
from hitch.toolsets.flow.remote import RemoteStep
from hitch.toolsets.flow.store import FlowStore
from hitch.workspace.registry import Workspace

# How often a running job's client is looked for.
POLL_SECONDS = 1.0

_REVOKED = StepOutcome.of(
    StepStatus.WAITING,
    HitchError(
        Code.INSUFFICIENT_SCOPE,
        "The connection that ran this flow no longer has its workspace.",
        "If the owner shares the workspace again, that connection can resume it.",
    ),
)


@dataclass
class _StepAttempt:
    call: Call
    flows: FlowStore
    flow_id: str
    step: FlowStep
    is_halted: Callable[[], bool]

    async def make(self, before: FlowStep) -> StepOutcome:
        """Takes up what the step's last attempt left under way, or else calls its tool."""
        checkpoint = _find_checkpoint(before)
        try:
            tool, arguments = await asyncio.to_thread(self._prepared)
        except HitchError as error:
            return replace(StepOutcome.of(StepStatus.FAILED, error), checkpoint=checkpoint)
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
    ) -> StepOutcome:
        started = time.monotonic()
        outcome = await pipeline.call_nested(self.call, tool.name, arguments)
        data = outcome.data
        if data.get("error") == Code.INSUFFICIENT_SCOPE and await self._is_revoked():
            return _REVOKED
        if not outcome.is_error:
            if tool.name in JOB_TOOLS and data.get("jobId"):
                return await self._followed(tool, arguments, data["jobId"])
            if tool.name == remote.RELAY_TOOL:
                return await elsewhere.finish(outcome)
            # Such a step ends with the owner's answer.
            if tool.name in ASKING_TOOLS:
                request = StepCheckpoint(awaits=CheckpointKind.REQUEST, id=data["approvalId"])
                return await asyncio.to_thread(self._check_approval, request, "null") or _REVOKED
        # The loop's clock may be a little ahead of this one.
        was_cut_off = time.monotonic() - started > pipeline.MAX_CALL_SECONDS * 0.9
        return outcomes.judge_call(tool, outcome, was_cut_off)

    async def _save(self, checkpoint: StepCheckpoint | None) -> None:
        """Stores the checkpoint at once, so that it outlasts a crash."""
        self.step = self.step.but(checkpoint=checkpoint)
        await asyncio.to_thread(self.flows.note, self.flow_id, self.step)

    def _check_approval(self, request: StepCheckpoint, output: str) -> StepOutcome | None:
        try:
            approval = self.call.services.approvals.find(request.id)
        except HitchError:
            message = f"What became of {request.id} is no longer on record."
            error = HitchError(Code.NOT_FOUND, message, "It may have taken effect.")
            return StepOutcome.of(StepStatus.UNCERTAIN, error, output)
        if approval.is_for_host:
            request = StepCheckpoint(awaits=CheckpointKind.REQUEST, id=request.id)
        answer = ApprovalAnswer.model_validate(approval.model_dump() | {"hint": approval.hint})
        return outcomes.judge_approval(answer, request, output)

    def _prepared(self) -> tuple[Tool, dict[str, Any]]:
        tool = pipeline.find_nestable_tool(self.call.services.settings, self.step.capability)
        given = self.flows.input(self.flow_id, self.step.id)
        outputs = {
            id: self.flows.output(self.flow_id, id) for id in planning.find_referenced_steps(given)
        }
        arguments = planning.fill_references(
            given, lambda each: planning.resolve_reference(each, outputs)
        )
        if tool.name in JOB_TOOLS:
            # So that the job is known at once, and can be stopped.
            arguments["wait_ms"] = 0
        if tool.name == "run_command" and arguments.get("interactive") is None:
            arguments["interactive"] = False
        return tool, arguments

    async def _followed(self, tool: Tool, arguments: dict[str, Any], job_id: str) -> StepOutcome:
        job = await asyncio.to_thread(self.call.find_job, job_id)
        self.step = self.step.but(job_id=job_id)
        try:
            await asyncio.to_thread(self.flows.note, self.flow_id, self.step)
            while job.is_running and not (self.is_halted() or await self._is_revoked()):
                await job.wait(time.monotonic() + POLL_SECONDS, self.is_halted)
        finally:
            await self._stop(job)
        ending = await asyncio.to_thread(outcomes.judge_job, tool, job, arguments)
        report = job.execution.report
        # A revocation stops the grant's jobs itself, perhaps before this loop has noticed it.
        if report and report.stopped and (self.is_halted() or await self._is_revoked()):
            # Its changes were withheld. In a cancelled flow, a waiting step is cancelled.
            return (
                StepOutcome(StepStatus.WAITING, output=ending.output)
                if self.is_halted()
                else _REVOKED
            )
        return ending

    async def _stop(self, job: Job) -> None:
        if job.is_running:
            await asyncio.to_thread(self.call.services.commands.stop, job)
            await job.wait(math.inf)

    async def _is_revoked(self) -> bool:
        return not await asyncio.to_thread(self.call.is_still_granted)


def _find_checkpoint(step: FlowStep) -> StepCheckpoint | None:
    """Returns the stored checkpoint, or one for the approval that the step's error names."""
    if step.checkpoint:
        return step.checkpoint
    if step.awaited:
        return StepCheckpoint(awaits=CheckpointKind.CALL, id=step.awaited)
    return remote.find_remote_approval(step.problem)


RETRY_SECONDS = 1.0


class _FlowRun:
    def __init__(self, call: Call, flows: FlowStore, flow: Flow, halt: asyncio.Event) -> None:
        self._call = call
        self._flows = flows
        self._id = flow.heading.id
        self._halt = halt
        self._steps = flow.steps
        self._places = asyncio.Semaphore(flow.heading.concurrency)
        # More would only wait in the commands' queue, which is short and shared.
        self._sandboxes = asyncio.Semaphore(call.services.settings.policy.sandbox.running)
        self._tasks: dict[str, asyncio.Task[StepStatus]] = {}

    async def to_its_end(self) -> None:
        """If the store fails, the other steps' jobs are stopped with it."""
        async with asyncio.TaskGroup() as group:
            for step in self._steps:
                self._tasks[step.id] = group.create_task(self._course(step))
        await asyncio.to_thread(self._flows.conclude, self._id)

    async def _course(self, step: FlowStep) -> StepStatus:
        if step.status is not StepStatus.PENDING:
            return step.status
        needs = {await self._tasks[name] for name in step.depends_on}
        if self._halt.is_set():
            return StepStatus.PENDING
        if needs & {StepStatus.FAILED, StepStatus.SKIPPED}:
            await asyncio.to_thread(
                self._flows.settle, self._id, step.but(status=StepStatus.SKIPPED)
            )
            return StepStatus.SKIPPED
        if needs - {StepStatus.SUCCEEDED}:
            return StepStatus.PENDING
        while (step := await self._attempted(step)).status is StepStatus.PENDING:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._halt.wait(), RETRY_SECONDS)
        return step.status

    async def _attempted(self, before: FlowStep) -> FlowStep:
        """Pending, if it is to be tried again."""
        sandbox = self._sandboxes if before.capability in JOB_TOOLS else nullcontext()
        async with sandbox, self._places:
            step = before.but(status=StepStatus.RUNNING, attempts=before.attempts + 1, problem=None)
            # A command whose changes wait for the owner keeps its job.
            job_id = before.job_id if before.checkpoint else None
            step = step.but(started_at=now_ms(), ended_at=None, job_id=job_id, output_chars=0)
            is_open = not self._halt.is_set()
            if not (is_open and await asyncio.to_thread(self._flows.begin, self._id, step)):
                return before.but(status=StepStatus.CANCELLED)
            attempt = _StepAttempt(self._call, self._flows, self._id, step, self._halt.is_set)
            ending = await attempt.make(before)
            goes_again = ending.may_retry and step.attempts < step.max_attempts
            step = attempt.step.but(
                status=StepStatus.PENDING if goes_again else ending.state,
                # To be held back uses up no attempt.
                attempts=before.attempts if ending.state is StepStatus.WAITING else step.attempts,
                ended_at=now_ms(),
                problem=ending.problem,
                checkpoint=ending.checkpoint,
                output_chars=0 if ending.output == "null" else len(ending.output),
            )
            return await asyncio.to_thread(self._flows.settle, self._id, step, ending.output)


MAX_RUNNING = 8

log = logging.getLogger("hitch.flows")


@dataclass
class _ActiveFlow:
    task: asyncio.Task[None] = field(init=False)
    # It has been claimed, or it will not be.
    decided: asyncio.Event = field(default_factory=asyncio.Event)
    halt: asyncio.Event = field(default_factory=asyncio.Event)
    refusal: Exception | None = None


class _ActiveFlows(dict[tuple[FlowStore, str], _ActiveFlow]):
    """Of the whole instance, and only for the listeners' event loop."""

    def __init__(self, folder: Path) -> None:
        super().__init__()


@dataclass(frozen=True)
class FlowRunner:
    """Those of one workspace."""

    flows: FlowStore
    _table: _ActiveFlows

    @classmethod
    async def open(cls, call: Call, name: str) -> Self:
        """Returns the workspace's runs, provided that the flow `name` is the caller's."""

        def opened() -> tuple[FlowStore, _ActiveFlows]:
            table = call.services.parts.of(Toolset.FLOW, None, _ActiveFlows)
            return open_store_for_flow(call, name), table

        return cls(*await asyncio.to_thread(opened))

    async def start(
        self,
        call: Call,
        name: str,
        starts: Collection[FlowStatus],
        again: Collection[StepStatus] = (),
    ) -> None:
        """Does nothing to a flow that runs already, or stands at none of `starts`."""
        while live := self._table.get((self.flows, name)):
            if live.decided.is_set():
                return
            await live.decided.wait()
        if len(self._table) >= MAX_RUNNING:
            hint = "Wait for one with flow_get, or cancel one."
            raise HitchError(Code.BUSY, f"{MAX_RUNNING} flows are running.", hint)
        live = self._table[self.flows, name] = _ActiveFlow()
        # The claim is the task's too: a call that is cut off leaves none without a run.
        live.task = asyncio.create_task(self._run(call, name, live, starts, again))
        await live.decided.wait()
        if live.refusal:
            raise live.refusal

    async def wait(self, name: str, seconds: float) -> None:
        if seconds > 0 and (live := self._table.get((self.flows, name))):
            await asyncio.wait([live.task], timeout=seconds)

    async def cancel(self, name: str, client: str) -> bool:
        try:
            return await asyncio.to_thread(self.flows.cancel, name, records.sanitize_name(client))
        finally:
            # Also when the disk is too full to say so.
            if live := self._table.get((self.flows, name)):
                live.halt.set()

    async def _run(
        self,
        call: Call,
        name: str,
        live: _ActiveFlow,
        starts: Collection[FlowStatus],
        again: Collection[StepStatus],
    ) -> None:
        client = records.sanitize_name(call.caller.name or call.caller.id)
        try:
            if flow := await asyncio.to_thread(self.flows.claim, name, client, starts, again):
                live.decided.set()
                await _FlowRun(call, self.flows, flow, live.halt).to_its_end()
        except Exception as error:
            if live.decided.is_set():
                log.exception("The flow %s was interrupted", name)
            else:
                live.refusal = error
        finally:
            self.flows.release(name)
            del self._table[self.flows, name]
            live.decided.set()


def open_flow_store(services: Services, workspace: Workspace) -> FlowStore:
    return services.parts.of(Toolset.FLOW, workspace, FlowStore)


def open_store_for_flow(call: Call, name: str) -> FlowStore:
    """Returns the workspace's store, provided that the flow `name` is the caller's."""
    flows = open_flow_store(call.services, call.workspace)
    flows.require_owned(name, call.caller.identity)
    return flows
