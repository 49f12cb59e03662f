"""MERGED: write one docstring for this file.

What changed between two snapshots of some rules.

Refusals that anyone can cause. They are counted, so that a flood cannot push records out.

The one door to the audit trail. A record either waits a moment in memory, or is on disk now.
"""

import logging
import sqlite3
import threading
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from enum import StrEnum, auto
from pathlib import Path
from typing import Any

from hitch.audit import chain
from hitch.audit.records import (
    NOBODY,
    AuditDecision,
    AuditKind,
    AuditRecord,
    HasIdAndName,
    acting_as,
    fingerprint,
    make_record,
)
from hitch.audit.store import AuditPage, AuditQuery, AuditStore
from hitch.common.errors import Code, HitchError


def diff_snapshots(before: Mapping[str, Any], after: Mapping[str, Any]) -> dict[str, Any]:
    """By dotted key: what a list gained and lost, and any other value's two sides."""
    found: dict[str, Any] = {}
    for key in sorted(before.keys() | after.keys()):
        old, new = before.get(key), after.get(key)
        if old == new:
            continue
        if isinstance(old or {}, dict) and isinstance(new or {}, dict) and (old or new):
            inner = diff_snapshots(old or {}, new or {})
            found |= {f"{key}.{name}": change for name, change in inner.items()}
        elif isinstance(old, list) and isinstance(new, list) and (moved := _moved(old, new)):
            found[key] = moved
        else:
            found[key] = {"from": old, "to": new}
    return found


def _moved(old: list[Any], new: list[Any]) -> dict[str, list[Any]]:
    sides = {
        "added": [each for each in new if each not in old],
        "removed": [each for each in old if each not in new],
    }
    return {side: items for side, items in sides.items() if items}


WINDOW_SECONDS = 600


class Credential(StrEnum):
    """No stranger's own words are kept: with those, each attempt could be of a new sort."""

    PAIRING_CODE = auto()
    ACCESS_TOKEN = auto()
    CODE_OR_REFRESH_TOKEN = auto()
    OWNER_TOKEN = auto()


class AuthFailures:
    """The first attempt of a sort is recorded at once, and then one count for each window."""

    def __init__(self, record: Callable[..., None]) -> None:
        self._record = record
        self._lock = threading.Lock()
        self._untold: dict[Credential, int] = {}

    def refused(self, attempt: Credential) -> None:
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

    def _open(self, attempt: Credential, count: int) -> None:
        self._tell(attempt, count)
        timer = threading.Timer(WINDOW_SECONDS, self._end, [attempt])
        timer.daemon = True
        timer.start()

    def _end(self, attempt: Credential) -> None:
        with self._lock:
            if count := self._untold.pop(attempt):
                self._open(attempt, count)

    def _tell(self, attempt: Credential, count: int) -> None:
        self._untold[attempt] = 0
        kind = AuditKind.PAIRING if attempt is Credential.PAIRING_CODE else AuditKind.TOKEN
        with acting_as(NOBODY):
            self._record(
                kind, decision=AuditDecision.REFUSED, details={"tried": attempt, "count": count}
            )


BATCH_SECONDS = 0.05
# While the disk takes none. Further ones are only counted.
MAX_UNWRITTEN = 10_000

log = logging.getLogger("hitch.audit")


class AuditLog:
    def __init__(self, state: Path) -> None:
        self._store = AuditStore(state)
        self.auth_failures = AuthFailures(self.record)
        # Set when the bridge stops, so that nobody waits for another record.
        self.is_ending = False
        self._waiting: deque[Callable[[], AuditRecord]] = deque()
        self._is_due = threading.Lock()
        # Held for all that follows.
        self._writing = threading.RLock()
        self._unwritten: list[dict[str, Any]] = []
        self._lost = 0
        self._snapshots = self._store.snapshots()
        self._new_snapshots: dict[str, Any] = {}

    @property
    def last_seq(self) -> int:
        return self._store.head.seq

    def record(self, kind: AuditKind, **facts: Any) -> None:
        """Never waits for the trail's file. `facts` are as for `entry`."""
        made = make_record(kind, **facts)
        self.defer(lambda: made)

    def defer(self, make: Callable[[], AuditRecord]) -> None:
        """For the event loop: `make` runs in another thread, so it may hash and read files."""
        self._waiting.append(make)
        if self._is_due.acquire(blocking=False):
            timer = threading.Timer(BATCH_SECONDS, self._write_batch)
            timer.daemon = True
            timer.start()

    def record_first(self, kind: AuditKind, **facts: Any) -> None:
        """Call this before an act, off the event loop. If it raises, the act must not happen."""
        self.add([make_record(kind, **facts)])

    def add(self, entries: Iterable[AuditRecord]) -> None:
        """All on disk when this returns, or none."""
        try:
            self._write([chain.stored_fields(each) for each in entries])
        except sqlite3.Error as error:
            message = f"Nothing was done, since the audit trail cannot be written: {error}."
            hint = "The owner should check the free space of hitch's state. Then try again."
            raise HitchError(Code.WRITE_FAILED, message, hint) from error

    def record_rules(
        self, subject: str, snapshot: Mapping[str, Any], workspace: HasIdAndName | None = None
    ) -> None:
        """Record what differs from the last snapshot of these rules, also across restarts."""
        key = f"{workspace.id}/{subject}" if workspace else subject
        with self._writing:
            if (before := self._snapshots.get(key, {})) == snapshot:
                return
            details = {"subject": subject, "sha256": fingerprint(snapshot)["sha256"]}
            details["changed"] = diff_snapshots(before, snapshot)
            where = (
                {"workspace_id": workspace.id, "workspace_name": workspace.name}
                if workspace
                else {}
            )
            self._keep(AuditRecord(kind=AuditKind.POLICY, details=details, **where))
            self._snapshots[key] = self._new_snapshots[key] = snapshot

    def last_rules(self, subject: str) -> Mapping[str, Any]:
        """Returns the last snapshot that `notice` was given with no workspace, or an empty one."""
        with self._writing:
            return dict(self._snapshots.get(subject, {}))

    def page(self, asked: AuditQuery) -> AuditPage:
        self.flush()
        return self._store.page(asked)

    def flush(self) -> None:
        try:
            self._write([])
        except sqlite3.Error as error:
            log.warning(
                "%d records are not yet in the audit trail: %s", len(self._unwritten), error
            )

    def close(self) -> None:
        self.auth_failures.settle()
        with self._writing, suppress(sqlite3.Error):
            self.flush()
            self._store.close()

    def _write_batch(self) -> None:
        self._is_due.release()
        self.flush()

    def _write(self, durable: list[dict[str, Any]]) -> None:
        with self._writing:
            for _ in range(len(self._waiting)):
                try:
                    self._keep(self._waiting.popleft()())
                except Exception:
                    log.exception("A record could not be made")
                    self._lost += 1
            if records := [*self._unwritten, *self._loss(), *durable]:
                self._store.append(records, self._new_snapshots, durably=bool(durable))
                self._unwritten, self._lost, self._new_snapshots = [], 0, {}

    def _keep(self, made: AuditRecord) -> None:
        if len(self._unwritten) < MAX_UNWRITTEN:
            self._unwritten.append(chain.stored_fields(made))
        else:
            self._lost += 1

    def _loss(self) -> list[dict[str, Any]]:
        if not self._lost:
            return []
        loss = AuditRecord(
            kind=AuditKind.LOSS, decision=AuditDecision.FAILED, details={"count": self._lost}
        )
        return [chain.stored_fields(loss)]
