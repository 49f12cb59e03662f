"""Writes the audit log. A record is either batched for a moment, or on disk before its act."""

import logging
import sqlite3
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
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

WINDOW_SECONDS = 600

BATCH_SECONDS = 0.05
# The records that are buffered while the disk fails. Further ones are only counted.
MAX_UNWRITTEN = 10_000

log = logging.getLogger("hitch.audit")


class AuditLog:
    """Takes every record of the bridge, from any thread."""

    def __init__(self, state: Path) -> None:
        self._store = AuditStore(state)
        self.auth_failures = AuthFailures(self.record)
        # Set when the bridge stops, so that nobody waits for another record.
        self.is_ending = False
        self._waiting: deque[Callable[[], AuditRecord]] = deque()
        self._is_due = threading.Lock()
        # A thread that is kept, since starting one for each batch would delay a reply.
        self._batches = ThreadPoolExecutor(1)
        # Guards the fields below.
        self._writing = threading.RLock()
        self._unwritten: list[dict[str, Any]] = []
        self._lost = 0
        self._snapshots = self._store.snapshots()
        self._new_snapshots: dict[str, Any] = {}

    @property
    def last_seq(self) -> int:
        return self._store.head.seq

    def record(self, kind: AuditKind, **facts: Any) -> None:
        """Queues a record, and never waits for the disk. `facts` are as for `make_record`."""
        record = make_record(kind, **facts)
        self.defer(lambda: record)

    def defer(self, make: Callable[[], AuditRecord]) -> None:
        """Queues a record from the event loop. `make` runs in a thread, so it may read files."""
        self._waiting.append(make)
        if self._is_due.acquire(blocking=False):
            self._batches.submit(self._write_batch)

    def record_first(self, kind: AuditKind, **facts: Any) -> None:
        """Writes a record before its act. If this raises, the act must not happen.

        It waits for the disk, so do not call it on the event loop.
        """
        self.add([make_record(kind, **facts)])

    def add(self, entries: Iterable[AuditRecord]) -> None:
        """Writes all of the records to disk before it returns, or none."""
        try:
            self._write([chain.stored_fields(each) for each in entries])
        except sqlite3.Error as error:
            message = f"Nothing was done, since the audit log cannot be written: {error}."
            hint = "The owner should check the free space of hitch's state. Then try again."
            raise HitchError(Code.WRITE_FAILED, message, hint) from error

    def record_rules(
        self, subject: str, snapshot: Mapping[str, Any], workspace: HasIdAndName | None = None
    ) -> None:
        """Records what differs from the last snapshot of these rules, also across restarts."""
        key = f"{workspace.id}/{subject}" if workspace else subject
        with self._writing:
            if (before := self._snapshots.get(key, {})) == snapshot:
                return
            details = {"subject": subject, "sha256": fingerprint(snapshot)["sha256"]}
            details["changed"] = diff_snapshots(before, snapshot)
            with acting_as(NOBODY):
                self._buffer(make_record(AuditKind.POLICY, workspace, details=details))
            self._snapshots[key] = self._new_snapshots[key] = snapshot

    def last_rules(self, subject: str) -> Mapping[str, Any]:
        """Returns the last snapshot that was recorded with no workspace, or an empty one."""
        with self._writing:
            return dict(self._snapshots.get(subject, {}))

    def page(self, query: AuditQuery) -> AuditPage:
        self.flush()
        return self._store.page(query)

    def flush(self) -> None:
        try:
            self._write([])
        except sqlite3.Error as error:
            log.warning("%d records are not yet in the audit log: %s", len(self._unwritten), error)

    def close(self) -> None:
        self.auth_failures.flush()
        with self._writing, suppress(sqlite3.Error):
            self.flush()
            self._store.close()

    def _write_batch(self) -> None:
        time.sleep(BATCH_SECONDS)
        self._is_due.release()
        self.flush()

    def _write(self, durable: list[dict[str, Any]]) -> None:
        with self._writing:
            for _ in range(len(self._waiting)):
                try:
                    self._buffer(self._waiting.popleft()())
                except Exception:
                    log.exception("A record could not be made")
                    self._lost += 1
            if records := [*self._unwritten, *self._loss_records(), *durable]:
                self._store.append(records, self._new_snapshots, durably=bool(durable))
                self._unwritten, self._lost, self._new_snapshots = [], 0, {}

    def _buffer(self, record: AuditRecord) -> None:
        if len(self._unwritten) < MAX_UNWRITTEN:
            self._unwritten.append(chain.stored_fields(record))
        else:
            self._lost += 1

    def _loss_records(self) -> list[dict[str, Any]]:
        if not self._lost:
            return []
        loss = AuditRecord(
            kind=AuditKind.LOSS, decision=AuditDecision.FAILED, details={"count": self._lost}
        )
        return [chain.stored_fields(loss)]


class Credential(StrEnum):
    """Names what was refused. No text of the caller's is kept, or each try could be a new kind."""

    PAIRING_CODE = auto()
    ACCESS_TOKEN = auto()
    CODE_OR_REFRESH_TOKEN = auto()
    OWNER_TOKEN = auto()


class AuthFailures:
    """Counts refused credentials. Anyone can cause these, and a flood must not push records out.

    The first failure of a kind is recorded at once, and after that one count for each window.
    """

    def __init__(self, record: Callable[..., None]) -> None:
        self._record = record
        self._lock = threading.Lock()
        self._unrecorded: dict[Credential, int] = {}

    def record(self, credential: Credential) -> None:
        with self._lock:
            if credential in self._unrecorded:
                self._unrecorded[credential] += 1
            else:
                self._open_window(credential, 1)

    def flush(self) -> None:
        with self._lock:
            for credential, count in self._unrecorded.items():
                if count:
                    self._record_count(credential, count)

    def _open_window(self, credential: Credential, count: int) -> None:
        self._record_count(credential, count)
        _call_later(WINDOW_SECONDS, lambda: self._end_window(credential))

    def _end_window(self, credential: Credential) -> None:
        with self._lock:
            if count := self._unrecorded.pop(credential):
                self._open_window(credential, count)

    def _record_count(self, credential: Credential, count: int) -> None:
        self._unrecorded[credential] = 0
        kind = AuditKind.PAIRING if credential is Credential.PAIRING_CODE else AuditKind.TOKEN
        with acting_as(NOBODY):
            self._record(
                kind, decision=AuditDecision.REFUSED, details={"tried": credential, "count": count}
            )


def diff_snapshots(before: Mapping[str, Any], after: Mapping[str, Any]) -> dict[str, Any]:
    """Returns, by dotted key, what each list gained and lost, and other values' old and new."""
    found: dict[str, Any] = {}
    for key in sorted(before.keys() | after.keys()):
        old, new = before.get(key), after.get(key)
        if old == new:
            continue
        if isinstance(old or {}, dict) and isinstance(new or {}, dict) and (old or new):
            inner = diff_snapshots(old or {}, new or {})
            found |= {f"{key}.{name}": change for name, change in inner.items()}
        elif isinstance(old, list) and isinstance(new, list) and (moved := _diff_lists(old, new)):
            found[key] = moved
        else:
            found[key] = {"from": old, "to": new}
    return found


def _diff_lists(old: list[Any], new: list[Any]) -> dict[str, list[Any]]:
    sides = {
        "added": [each for each in new if each not in old],
        "removed": [each for each in old if each not in new],
    }
    return {side: items for side, items in sides.items() if items}


def _call_later(seconds: float, function: Callable[[], None]) -> None:
    timer = threading.Timer(seconds, function)
    timer.daemon = True
    timer.start()
