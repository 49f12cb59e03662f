"""Starts sandboxes ahead of need, so that a command does not wait for the engine."""

import threading
from collections import OrderedDict, deque
from concurrent.futures import Future, ThreadPoolExecutor

from hitch.launcher.backends.base import LauncherBackend, StartedSandbox
from hitch.launcher.projects import MountedProject
from hitch.policy.schema import View

RECENT_PROJECTS = 4
STARTS_AT_ONCE = 4


class SandboxPool:
    """A sandbox that has been taken never comes back."""

    def __init__(self, backend: LauncherBackend, size: int) -> None:
        self._backend = backend
        self._size = size
        self._lock = threading.Lock()
        self._waiting: OrderedDict[MountedProject, deque[Future[StartedSandbox]]] = OrderedDict()
        self._workers = ThreadPoolExecutor(STARTS_AT_ONCE)

    def take(self, project: MountedProject) -> StartedSandbox:
        now = (project.inode(), project.store.generation())
        while started := self._next(project):
            if started.exception() is None:
                sandbox = started.result()
                if (sandbox.project_inode, sandbox.generation) == now and sandbox.is_waiting():
                    return sandbox
                self._discard(started)
        return self._backend.start(project)

    def fill(self, project: MountedProject) -> None:
        with self._lock:
            waiting = self._waiting.setdefault(project, deque())
            self._waiting.move_to_end(project)
            # Each copy takes the project's size on disk, and has to be brought up to date.
            while len(waiting) < (min(self._size, 1) if project.view is View.COPY else self._size):
                waiting.append(self._workers.submit(self._backend.start, project))
            while len(self._waiting) > RECENT_PROJECTS:
                self._workers.submit(self._retire, *self._waiting.popitem(last=False))

    def close(self) -> None:
        self._workers.shutdown(cancel_futures=True)

    def _next(self, project: MountedProject) -> Future[StartedSandbox] | None:
        with self._lock:
            waiting = self._waiting.get(project)
            return waiting.popleft() if waiting else None

    def _retire(self, project: MountedProject, waiting: deque[Future[StartedSandbox]]) -> None:
        for started in waiting:
            if started.exception() is None:
                self._backend.remove(started.result())
        self._backend.claims.drop_copies(project)

    def _discard(self, started: Future[StartedSandbox]) -> None:
        self._workers.submit(lambda: self._backend.remove(started.result()))
