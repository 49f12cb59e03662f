"""One run of a flow: each step starts when those that it needs have succeeded."""

import asyncio
from contextlib import nullcontext, suppress

from hitch.audit.entries import now
from hitch.tools.tool import Call
from hitch.toolsets.flow.attempt import Attempt
from hitch.toolsets.flow.endings import JOB_TOOLS
from hitch.toolsets.flow.flow import Flow, State, Step
from hitch.toolsets.flow.store import Flows

RETRY_SECONDS = 1.0


class Run:
    def __init__(self, call: Call, flows: Flows, flow: Flow, halt: asyncio.Event) -> None:
        self._call = call
        self._flows = flows
        self._id = flow.heading.id
        self._halt = halt
        self._steps = flow.steps
        self._places = asyncio.Semaphore(flow.heading.concurrency)
        # More would only wait in the commands' queue, which is short and shared.
        self._sandboxes = asyncio.Semaphore(call.services.settings.policy.sandbox.running)
        self._tasks: dict[str, asyncio.Task[State]] = {}

    async def to_its_end(self) -> None:
        """If the store fails, the other steps' jobs are stopped with it."""
        async with asyncio.TaskGroup() as group:
            for step in self._steps:
                self._tasks[step.id] = group.create_task(self._course(step))
        await asyncio.to_thread(self._flows.conclude, self._id)

    async def _course(self, step: Step) -> State:
        if step.status is not State.PENDING:
            return step.status
        needs = {await self._tasks[name] for name in step.depends_on}
        if self._halt.is_set():
            return State.PENDING
        if needs & {State.FAILED, State.SKIPPED}:
            await asyncio.to_thread(self._flows.settle, self._id, step.but(status=State.SKIPPED))
            return State.SKIPPED
        if needs - {State.SUCCEEDED}:
            return State.PENDING
        while (step := await self._attempted(step)).status is State.PENDING:
            with suppress(TimeoutError):
                await asyncio.wait_for(self._halt.wait(), RETRY_SECONDS)
        return step.status

    async def _attempted(self, before: Step) -> Step:
        """Pending, if it is to be tried again."""
        sandbox = self._sandboxes if before.capability in JOB_TOOLS else nullcontext()
        async with sandbox, self._places:
            step = before.but(status=State.RUNNING, attempts=before.attempts + 1, problem=None)
            # A command whose changes wait for the owner keeps its job.
            job_id = before.job_id if before.checkpoint else None
            step = step.but(started_at=now(), ended_at=None, job_id=job_id, output_chars=0)
            is_open = not self._halt.is_set()
            if not (is_open and await asyncio.to_thread(self._flows.begin, self._id, step)):
                return before.but(status=State.CANCELLED)
            attempt = Attempt(self._call, self._flows, self._id, step, self._halt.is_set)
            ending = await attempt.make(before)
            goes_again = ending.may_retry and step.attempts < step.max_attempts
            step = attempt.step.but(
                status=State.PENDING if goes_again else ending.state,
                # To be held back uses up no attempt.
                attempts=before.attempts if ending.state is State.WAITING else step.attempts,
                ended_at=now(),
                problem=ending.problem,
                checkpoint=ending.checkpoint,
                output_chars=0 if ending.output == "null" else len(ending.output),
            )
            return await asyncio.to_thread(self._flows.settle, self._id, step, ending.output)
