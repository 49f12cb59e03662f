"""Refusals that anyone can cause. They are counted, so that a flood cannot push records out."""

import threading
from collections.abc import Callable
from enum import StrEnum, auto

from hitch.audit.entries import NOBODY, Decision, Kind, acting

WINDOW_SECONDS = 600


class Attempt(StrEnum):
    """No stranger's own words are kept: with those, each attempt could be of a new sort."""

    PAIRING_CODE = auto()
    ACCESS_TOKEN = auto()
    CODE_OR_REFRESH_TOKEN = auto()
    OWNER_TOKEN = auto()


class Strangers:
    """The first attempt of a sort is recorded at once, and then one count for each window."""

    def __init__(self, record: Callable[..., None]) -> None:
        self._record = record
        self._lock = threading.Lock()
        self._untold: dict[Attempt, int] = {}

    def refused(self, attempt: Attempt) -> None:
        with self._lock:
            if attempt in self._untold:
                self._untold[attempt] += 1
            else:
                self._open(attempt, 1)

    def settle(self) -> None:
        with self._lock:
            for attempt, count in self._untold.items():
                if count:
                    self._tell(attempt, count)

    def _open(self, attempt: Attempt, count: int) -> None:
        self._tell(attempt, count)
        timer = threading.Timer(WINDOW_SECONDS, self._end, [attempt])
        timer.daemon = True
        timer.start()

    def _end(self, attempt: Attempt) -> None:
        with self._lock:
            if count := self._untold.pop(attempt):
                self._open(attempt, count)

    def _tell(self, attempt: Attempt, count: int) -> None:
        self._untold[attempt] = 0
        kind = Kind.PAIRING if attempt is Attempt.PAIRING_CODE else Kind.TOKEN
        with acting(NOBODY):
            self._record(
                kind, decision=Decision.REFUSED, details={"tried": attempt, "count": count}
            )
