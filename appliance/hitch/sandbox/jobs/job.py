"""One command, running or ended."""

import asyncio
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from hitch.sandbox.controls import Controls
from hitch.sandbox.jobs.execution import Execution, Status
from hitch.sandbox.output import Output

# How often a waiting call looks at the output. The job's end wakes it at once.
_LOOK_SECONDS = 0.05


class Job:
    def __init__(
        self, execution: Execution, output: Output, controls: Controls, call: str | None = None
    ) -> None:
        self.execution = execution
        self.output = output
        self.controls = controls
        # The digest of the call that started it, for as long as the same call may join it.
        self.call = call
        self.is_queued = self.is_running
        # The furthest offset that a reply has reached.
        self.told = 0
        self._lock = threading.Lock()
        self._wakers: set[Callable[[], object]] = set()

    @property
    def id(self) -> str:
        return self.execution.id

    @property
    def is_running(self) -> bool:
        return self.execution.status is Status.RUNNING

    @property
    def so_far(self) -> Execution:
        return self.execution.model_copy(update={"output_bytes": self.output.transcript.size})

    def end(self, execution: Execution) -> None:
        with self._lock:
            self.execution, self.controls = execution, Controls()
            for wake in self._wakers:
                wake()

    async def wait(self, deadline: float, is_enough: Callable[[], bool] = lambda: False) -> None:
        """Until the job ends, `is_enough`, or the monotonic clock reaches `deadline`."""
        loop, ended = asyncio.get_running_loop(), asyncio.Event()

        def wake() -> None:
            loop.call_soon_threadsafe(ended.set)

        with self._lock:
            self._wakers.add(wake)
        try:
            while self.is_running and not is_enough() and (left := deadline - time.monotonic()) > 0:
                with suppress(TimeoutError):
                    async with asyncio.timeout(min(left, _LOOK_SECONDS)):
                        await ended.wait()
        finally:
            with self._lock:
                self._wakers.remove(wake)
