"""Runs flows in the background, so that each outlives the call that started it.

`FlowRunner` claims a flow. `_FlowRun` starts each step once its dependencies have succeeded.
`_StepAttempt` makes one call, as the client that runs the flow, and follows its job.
"""

import asyncio
import logging
import math
import time
from collections.abc import Callable, Collection
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field, replace
from typing import Any, Self

from hitch.audit.records import now_ms, sanitize_name
from hitch.common import callers, replies
from hitch.common.errors import Code, HitchError
from hitch.policy.schema import Toolset
from hitch.sandbox.jobs.job import Job
from hitch.tools import pipeline
from hitch.tools.framework.call_records import ASKING_TOOLS
from hitch.tools.framework.tool import Call, Services, Tool
from hitch.toolsets.flow import outcomes, remote
from hitch.toolsets.flow.model import (
    CheckpointKind,
    Flow,
    FlowStatus,
    FlowStep,
    StepCheckpoint,
    StepStatus,
)
from hitch.toolsets.flow.outcomes import JOB_TOOLS, ApprovalAnswer, StepOutcome
from hitch.toolsets.flow.planning import fill_references, find_referenced_steps, resolve_reference
from hitch.toolsets.flow.remote import RemoteStep
from hitch.toolsets.flow.store import FlowStore
from hitch.workspace.registry import Workspace

# How often a running job checks that its client still has the workspace.
POLL_SECONDS = 1.0
RETRY_SECONDS = 1.0
MAX_RUNNING = 8
# A longer wait_ms is cut to this.
MAX_WAIT_MS = 40_000

_REVOKED = StepOutcome.from_error(
    StepStatus.WAITING,
    HitchError(
        Code.INSUFFICIENT_SCOPE,
        "The connection that ran this flow no longer has its workspace.",
        "If the owner shares the workspace again, that connection can resume it.",
    ),
)

log = logging.getLogger("hitch.flows")


@dataclass
class _ActiveFlow:
    task: asyncio.Task[None] = field(init=False)
    # Set once the flow has been claimed, or the claim has failed.
    decided: asyncio.Event = field(default_factory=asyncio.Event)
    halt: asyncio.Event = field(default_factory=asyncio.Event)
    refusal: Exception | None = None


class _ActiveFlows(dict[tuple[FlowStore, str], _ActiveFlow]):
    """The running flows of the whole instance. Use it only on the bridge's event loop."""


@dataclass(frozen=True)
class FlowRunner:
    """Starts, awaits and cancels one flow, for the client that makes `call`."""

    call: Call
    flows: FlowStore
    flow_id: str

    @classmethod
    async def open(cls, call: Call, flow_id: str) -> Self:
        """Returns the flow's runner, provided that the flow is the caller's."""
        return cls(call, await asyncio.to_thread(open_store_for_flow, call, flow_id), flow_id)

    async def start(
        self, from_statuses: Collection[FlowStatus], retry: Collection[StepStatus] = ()
    ) -> None:
        """Starts the flow, unless it is running or its status is not in `from_statuses`."""
        while active := self._active.get(self._key):
            if active.decided.is_set():
                return
            await active.decided.wait()
        if len(self._active) >= MAX_RUNNING:
            hint = "Wait for one with flow_get, or cancel one."
            raise HitchError(Code.BUSY, f"{MAX_RUNNING} flows are running.", hint)
        active = self._active[self._key] = _ActiveFlow()
        # The task also makes the claim, so a call that is cut off leaves no claim without a run.
        active.task = asyncio.create_task(self._run(active, from_statuses, retry))
        await active.decided.wait()
        if active.refusal:
            raise active.refusal

    async def wait(self, wait_ms: int) -> None:
        """Waits for the flow's run to end, until `wait_ms` after the call arrived."""
        seconds = self.call.arrived + min(wait_ms, MAX_WAIT_MS) / 1000 - time.monotonic()
        if seconds > 0 and (active := self._active.get(self._key)):
            await asyncio.wait([active.task], timeout=seconds)

    async def cancel(self, client: str) -> bool:
        try:
            return await asyncio.to_thread(self.flows.cancel, self.flow_id, sanitize_name(client))
        finally:
            # Halt even if the disk is too full to store the cancellation.
            if active := self._active.get(self._key):
                active.halt.set()

    @property
    def _active(self) -> _ActiveFlows:
        return self.call.services.toolset_state.shared(_ActiveFlows)

    @property
    def _key(self) -> tuple[FlowStore, str]:
        return self.flows, self.flow_id

    async def _run(
        self,
        active: _ActiveFlow,
        from_statuses: Collection[FlowStatus],
        retry: Collection[StepStatus],
    ) -> None:
        flow_id, client = self.flow_id, sanitize_name(self.call.caller.name or self.call.caller.id)
        try:
            flow = await asyncio.to_thread(self.flows.claim, flow_id, client, from_statuses, retry)
            if flow:
                active.decided.set()
                await _FlowRun(self.call, self.flows, flow, active.halt).run()
        except Exception as error:
            if active.decided.is_set():
                log.exception("The flow %s was interrupted", flow_id)
            else:
                active.refusal = error
        finally:
            self.flows.release(flow_id)
            del self._active[self._key]
            active.decided.set()


def open_flow_store(services: Services, workspace: Workspace) -> FlowStore:
    return services.toolset_state.of(Toolset.FLOW, workspace, FlowStore)


def open_store_for_flow(call: Call, flow_id: str) -> FlowStore:
    """Returns the workspace's store, provided that the flow is the caller's."""
    flows = open_flow_store(call.services, call.workspace)
    flows.require_owned(flow_id, call.caller.identity)
    return flows


class _FlowRun:
    def __init__(self, call: Call, flows: FlowStore, flow: Flow, halt: asyncio.Event) -> None:
        self._call = call
        self._flows = flows
        self._id = flow.heading.id
        self._halt = halt
        self._steps = flow.steps
        self._concurrency = asyncio.Semaphore(flow.heading.concurrency)
        # More jobs would only wait in the job queue, which is short and shared.
        self._sandboxes = asyncio.Semaphore(call.services.settings.policy.sandbox.running)
        self._tasks: dict[str, asyncio.Task[StepStatus]] = {}

    async def run(self) -> None:
        """Runs every step that can run. If the store fails, all the steps' jobs are stopped."""
        async with asyncio.TaskGroup() as group:
            for step in self._steps:
                self._tasks[step.id] = group.create_task(self._run_step(step))
        await asyncio.to_thread(self._flows.finish_flow, self._id)

    async def _run_step(self, step: FlowStep) -> StepStatus:
        if step.status is not StepStatus.PENDING:
            return step.status
        needs = {await self._tasks[step_id] for step_id in step.depends_on}
        if self._halt.is_set():
            return StepStatus.PENDING
        if needs & {StepStatus.FAILED, StepStatus.SKIPPED}:
            skipped = step.updated(status=StepStatus.SKIPPED)
            await asyncio.to_thread(self._flows.finish_step, self._id, skipped)
            return StepStatus.SKIPPED
        if needs - {StepStatus.SUCCEEDED}:
            return StepStatus.PENDING
        while (step := await self._attempt_step(step)).status is StepStatus.PENDING:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._halt.wait(), RETRY_SECONDS)
        return step.status

    async def _attempt_step(self, before: FlowStep) -> FlowStep:
        """Makes one attempt. The step that it returns is pending if it is to be retried."""
        sandbox = self._sandboxes if before.capability in JOB_TOOLS else nullcontext()
        async with sandbox, self._concurrency:
            step = before.updated(
                status=StepStatus.RUNNING,
                attempts=before.attempts + 1,
                problem=None,
                started_at=now_ms(),
                ended_at=None,
                # A command whose changes wait for the owner keeps its job.
                job_id=before.job_id if before.checkpoint else None,
                output_chars=0,
            )
            is_open = not self._halt.is_set()
            if not (is_open and await asyncio.to_thread(self._flows.begin_step, self._id, step)):
                return before.updated(status=StepStatus.CANCELLED)
            attempt = _StepAttempt(self._call, self._flows, self._id, step, self._halt.is_set)
            outcome = await attempt.run(before)
            will_retry = outcome.may_retry and step.attempts < step.max_attempts
            step = attempt.step.updated(
                status=StepStatus.PENDING if will_retry else outcome.status,
                # Being held back does not use up an attempt.
                attempts=before.attempts if outcome.status is StepStatus.WAITING else step.attempts,
                ended_at=now_ms(),
                problem=outcome.problem,
                checkpoint=outcome.checkpoint,
                output_chars=0 if outcome.output == "null" else len(outcome.output),
            )
            return await asyncio.to_thread(self._flows.finish_step, self._id, step, outcome.output)


@dataclass
class _StepAttempt:
    call: Call
    flows: FlowStore
    flow_id: str
    step: FlowStep
    is_halted: Callable[[], bool]

    async def run(self, before: FlowStep) -> StepOutcome:
        """Follows what the step's last attempt left open, or else calls its tool."""
        checkpoint = _find_checkpoint(before)
        try:
            tool, arguments = await asyncio.to_thread(self._prepare_call)
        except HitchError as error:
            return replace(StepOutcome.from_error(StepStatus.FAILED, error), checkpoint=checkpoint)
        remote_step = RemoteStep(self.call, arguments, self.is_halted, self._save)
        if checkpoint:
            await self._save(checkpoint)
            stored = await asyncio.to_thread(self.flows.read_output, self.flow_id, self.step.id)
            output = replies.compact(stored)
            if checkpoint.is_remote:
                outcome = await remote_step.resume(checkpoint, output)
            else:
                outcome = await asyncio.to_thread(self._check_approval, checkpoint, output)
            if outcome:
                return outcome
            await self._save(None)
        return await self._call_tool(tool, arguments, remote_step)

    async def _call_tool(
        self, tool: Tool, arguments: dict[str, Any], remote_step: RemoteStep
    ) -> StepOutcome:
        started = time.monotonic()
        result = await pipeline.call_nested(self.call, tool.name, arguments)
        data = result.data
        if data.get("error") == Code.INSUFFICIENT_SCOPE and await self._is_revoked():
            return _REVOKED
        if not result.is_error:
            if tool.name in JOB_TOOLS and data.get("jobId"):
                return await self._follow_job(tool, arguments, data["jobId"])
            if tool.name == remote.RELAY_TOOL:
                return await remote_step.finish(result)
            # A step that asks the owner ends with the owner's answer.
            if tool.name in ASKING_TOOLS:
                request = StepCheckpoint(awaits=CheckpointKind.REQUEST, id=data["approvalId"])
                return await asyncio.to_thread(self._check_approval, request, "null") or _REVOKED
        # The event loop's clock may be a little ahead of this one.
        was_cut_off = time.monotonic() - started > pipeline.MAX_CALL_SECONDS * 0.9
        return outcomes.judge_call(tool, result, was_cut_off)

    async def _save(self, checkpoint: StepCheckpoint | None) -> None:
        """Stores the checkpoint at once, so that it outlasts a crash."""
        self.step = self.step.updated(checkpoint=checkpoint)
        await asyncio.to_thread(self.flows.save_step, self.flow_id, self.step)

    def _check_approval(self, request: StepCheckpoint, output: str) -> StepOutcome | None:
        try:
            approval = self.call.services.approvals.find(request.id)
        except HitchError:
            message = f"What became of {request.id} is no longer on record."
            error = HitchError(Code.NOT_FOUND, message, "It may have taken effect.")
            return StepOutcome.from_error(StepStatus.UNCERTAIN, error, output)
        if approval.is_for_host:
            request = StepCheckpoint(awaits=CheckpointKind.REQUEST, id=request.id)
        answer = ApprovalAnswer.model_validate(approval.model_dump() | {"hint": approval.hint})
        return outcomes.judge_approval(answer, request, output)

    def _prepare_call(self) -> tuple[Tool, dict[str, Any]]:
        tool = pipeline.find_nestable_tool(self.call.services.settings, self.step.capability)
        given = self.flows.read_input(self.flow_id, self.step.id)
        sources = find_referenced_steps(given)
        outputs = {step_id: self.flows.read_output(self.flow_id, step_id) for step_id in sources}
        arguments = fill_references(given, lambda each: resolve_reference(each, outputs))
        if tool.name in JOB_TOOLS:
            # Return at once, so that the job's id is known and the job can be stopped.
            arguments["wait_ms"] = 0
        if tool.name == "run_command" and arguments.get("interactive") is None:
            arguments["interactive"] = False
        return tool, arguments

    async def _follow_job(self, tool: Tool, arguments: dict[str, Any], job_id: str) -> StepOutcome:
        job = await asyncio.to_thread(self.call.find_job, job_id)
        self.step = self.step.updated(job_id=job_id)
        try:
            await asyncio.to_thread(self.flows.save_step, self.flow_id, self.step)
            while job.is_running and not (self.is_halted() or await self._is_revoked()):
                await job.wait(time.monotonic() + POLL_SECONDS, self.is_halted)
        finally:
            await self._stop(job)
        outcome = await asyncio.to_thread(outcomes.judge_job, tool, job, arguments)
        report = job.record.report
        # A revocation stops the grant's jobs itself, perhaps before this loop has noticed it.
        if report and report.stopped and (self.is_halted() or await self._is_revoked()):
            # Its changes were withheld. In a cancelled flow, a waiting step is cancelled.
            halted = StepOutcome(StepStatus.WAITING, output=outcome.output)
            return halted if self.is_halted() else _REVOKED
        return outcome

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
    if not step.problem or step.problem.error != Code.APPROVAL_REQUIRED:
        return None
    if local_id := step.problem.approval_id:
        return StepCheckpoint(awaits=CheckpointKind.CALL, id=local_id)
    if remote_id := callers.find_approval_id(step.problem.hint):
        return StepCheckpoint(awaits=CheckpointKind.CALL, id=remote_id, is_remote=True)
    return None
