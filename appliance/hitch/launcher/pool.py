"""Starts sandboxes ahead of need, so that a command does not wait for the engine."""

import threading
from collections import OrderedDict, deque
from concurrent.futures import Future, ThreadPoolExecutor

from hitch.launcher.backends.base import LauncherBackend, StartedSandbox

RECENT_COPIES = 4
STARTS_AT_ONCE = 4

_PoolKey = tuple[int, str | None]


class SandboxPool:
    """Keeps `size` sandboxes waiting for each recently used copy. Each is taken only once."""

    def __init__(self, backend: LauncherBackend, size: int) -> None:
        self._backend = backend
        self._size = size
        self._lock = threading.Lock()
        # By copy and environment.
        self._waiting: OrderedDict[_PoolKey, deque[Future[StartedSandbox]]] = OrderedDict()
        self._workers = ThreadPoolExecutor(STARTS_AT_ONCE)

    def take(self, copy: int, environment: str | None) -> StartedSandbox:
        while started := self._pop((copy, environment)):
            if started.exception() is None and started.result().is_waiting():
                return started.result()
            self._workers.submit(self._discard, started)
        return self._backend.start(copy, environment)

    def fill(self, copy: int, environment: str | None) -> None:
        key = copy, environment
        with self._lock:
            waiting = self._waiting.setdefault(key, deque())
            self._waiting.move_to_end(key)
            while len(waiting) < self._size:
                waiting.append(self._workers.submit(self._backend.start, copy, environment))
            outdated = {each for each in self._waiting if each[0] == copy} - {key}
            recent = [each for each in self._waiting if each not in outdated][-RECENT_COPIES:]
            for unwanted in self._waiting.keys() - set(recent):
                for started in self._waiting.pop(unwanted):
                    if not started.cancel():
                        self._workers.submit(self._discard, started)

    def close(self) -> None:
        self._workers.shutdown(cancel_futures=True)

    def _pop(self, key: _PoolKey) -> Future[StartedSandbox] | None:
        with self._lock:
            waiting = self._waiting.get(key)
            return waiting.popleft() if waiting else None

    def _discard(self, started: Future[StartedSandbox]) -> None:
        if started.exception() is None:
            self._backend.remove(started.result())
