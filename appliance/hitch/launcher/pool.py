"""Starts sandboxes ahead of need, so that a command does not wait for the engine."""

import threading
from collections import OrderedDict, deque
from concurrent.futures import Future, ThreadPoolExecutor

from hitch.launcher.backends.base import LauncherBackend, StartedSandbox

RECENT_COPIES = 4
STARTS_AT_ONCE = 4


class SandboxPool:
    """Keeps `size` sandboxes waiting for each recently used copy. Each is taken only once."""

    def __init__(self, backend: LauncherBackend, size: int) -> None:
        self._backend = backend
        self._size = size
        self._lock = threading.Lock()
        self._waiting: OrderedDict[int, deque[Future[StartedSandbox]]] = OrderedDict()
        self._workers = ThreadPoolExecutor(STARTS_AT_ONCE)

    def take(self, copy: int) -> StartedSandbox:
        while started := self._pop(copy):
            if started.exception() is None and started.result().is_waiting():
                return started.result()
            self._workers.submit(self._discard, started)
        return self._backend.start(copy)

    def fill(self, copy: int) -> None:
        with self._lock:
            waiting = self._waiting.setdefault(copy, deque())
            self._waiting.move_to_end(copy)
            while len(waiting) < self._size:
                waiting.append(self._workers.submit(self._backend.start, copy))
            while len(self._waiting) > RECENT_COPIES:
                for started in self._waiting.popitem(last=False)[1]:
                    if not started.cancel():
                        self._workers.submit(self._discard, started)

    def close(self) -> None:
        self._workers.shutdown(cancel_futures=True)

    def _pop(self, copy: int) -> Future[StartedSandbox] | None:
        with self._lock:
            waiting = self._waiting.get(copy)
            return waiting.popleft() if waiting else None

    def _discard(self, started: Future[StartedSandbox]) -> None:
        if started.exception() is None:
            self._backend.remove(started.result())
