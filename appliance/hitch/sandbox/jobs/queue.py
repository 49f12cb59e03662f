"""The queue in which jobs wait for a worker thread."""

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from hitch.common.errors import Code, HitchError
from hitch.policy.schema import SandboxPolicy


class JobQueue:
    """Runs a limited number of jobs at once. Unlike an executor, it can give a queued job back."""

    def __init__(self, limits: SandboxPolicy) -> None:
        self._limits = limits
        self._lock = threading.Lock()
        self._workers = ThreadPoolExecutor(limits.running)
        self._running: set[str] = set()
        self._waiting: dict[str, Callable[[], None]] = {}

    def require_room(self) -> None:
        with self._lock:
            room = self._limits.running + self._limits.queued
            if len(self._running) + len(self._waiting) >= room:
                raise HitchError(
                    Code.BUSY,
                    f"{self._limits.running} commands are running and the queue is full.",
                    "Wait for one, or stop one with control_job. execution_summary lists them.",
                )

    def add(self, job_id: str, work: Callable[[], None]) -> None:
        with self._lock:
            self._waiting[job_id] = work
            self._start_next()

    def is_waiting(self, job_id: str) -> bool:
        with self._lock:
            return job_id in self._waiting

    def withdraw(self, job_id: str) -> Callable[[], None] | None:
        """Takes a job out of the queue and returns its work, unless it has started."""
        with self._lock:
            return self._waiting.pop(job_id, None)

    def finish(self, job_id: str) -> None:
        with self._lock:
            self._running.discard(job_id)
            self._start_next()

    def _start_next(self) -> None:
        if self._waiting and len(self._running) < self._limits.running:
            job_id = next(iter(self._waiting))
            self._running.add(job_id)
            self._workers.submit(self._waiting.pop(job_id))
