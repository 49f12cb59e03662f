"""Which jobs run now, and which wait. Unlike an executor's queue, this one can be left."""

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from hitch.errors import Code, HitchError
from hitch.policy.schema import SandboxPolicy

Work = Callable[[], None]


class Turns:
    def __init__(self, limits: SandboxPolicy) -> None:
        self._limits = limits
        self._lock = threading.Lock()
        self._workers = ThreadPoolExecutor(limits.running)
        self._running: set[str] = set()
        self._waiting: dict[str, Work] = {}

    def require_room(self) -> None:
        with self._lock:
            room = self._limits.running + self._limits.queued
            if len(self._running) + len(self._waiting) >= room:
                raise HitchError(
                    Code.BUSY,
                    f"{self._limits.running} commands are running and the queue is full.",
                    "Wait for one, or stop one with control_job. execution_summary lists them.",
                )

    def enter(self, job_id: str, work: Work) -> None:
        with self._lock:
            self._waiting[job_id] = work
            self._advance()

    def withdraw(self, job_id: str) -> Work | None:
        """The work of a job that is still waiting. Its turn will never come."""
        with self._lock:
            return self._waiting.pop(job_id, None)

    def leave(self, job_id: str) -> None:
        with self._lock:
            self._running.discard(job_id)
            self._advance()

    def _advance(self) -> None:
        if self._waiting and len(self._running) < self._limits.running:
            job_id = next(iter(self._waiting))
            self._running.add(job_id)
            self._workers.submit(self._waiting.pop(job_id))
