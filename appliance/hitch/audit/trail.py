"""The one door to the audit trail. A record either waits a moment in memory, or is on disk now."""

import logging
import sqlite3
import threading
from collections import deque
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from hitch.audit import chain
from hitch.audit.differences import differences
from hitch.audit.entries import Decision, Entry, Kind, Named, entry
from hitch.audit.pages import Page, Selection
from hitch.audit.redaction import fingerprint
from hitch.audit.store import Store
from hitch.audit.strangers import Strangers
from hitch.errors import Code, HitchError

BATCH_SECONDS = 0.05
# While the disk takes none. Further ones are only counted.
MAX_UNWRITTEN = 10_000

log = logging.getLogger("hitch.audit")


class Trail:
    def __init__(self, state: Path) -> None:
        self._store = Store(state)
        self.strangers = Strangers(self.record)
        # Set when the bridge stops, so that nobody waits for another record.
        self.is_ending = False
        self._waiting: deque[Callable[[], Entry]] = deque()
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

    def record(self, kind: Kind, **facts: Any) -> None:
        """Never waits for the trail's file. `facts` are as for `entry`."""
        made = entry(kind, **facts)
        self.defer(lambda: made)

    def defer(self, make: Callable[[], Entry]) -> None:
        """For the event loop: `make` runs in another thread, so it may hash and read files."""
        self._waiting.append(make)
        if self._is_due.acquire(blocking=False):
            timer = threading.Timer(BATCH_SECONDS, self._write_batch)
            timer.daemon = True
            timer.start()

    def record_first(self, kind: Kind, **facts: Any) -> None:
        """Call this before an act, off the event loop. If it raises, the act must not happen."""
        self.add([entry(kind, **facts)])

    def add(self, entries: Iterable[Entry]) -> None:
        """All on disk when this returns, or none."""
        try:
            self._write([chain.fields(each) for each in entries])
        except sqlite3.Error as error:
            message = f"Nothing was done, since the audit trail cannot be written: {error}."
            hint = "The owner should check the free space of hitch's state. Then try again."
            raise HitchError(Code.WRITE_FAILED, message, hint) from error

    def notice(
        self, subject: str, snapshot: Mapping[str, Any], workspace: Named | None = None
    ) -> None:
        """Record what differs from the last snapshot of these rules, also across restarts."""
        key = f"{workspace.id}/{subject}" if workspace else subject
        with self._writing:
            if (before := self._snapshots.get(key, {})) == snapshot:
                return
            details = {"subject": subject, "sha256": fingerprint(snapshot)["sha256"]}
            details["changed"] = differences(before, snapshot)
            where = (
                {"workspace_id": workspace.id, "workspace_name": workspace.name}
                if workspace
                else {}
            )
            self._keep(Entry(kind=Kind.POLICY, details=details, **where))
            self._snapshots[key] = self._new_snapshots[key] = snapshot

    def last_noticed(self, subject: str) -> Mapping[str, Any]:
        """Returns the last snapshot that `notice` was given with no workspace, or an empty one."""
        with self._writing:
            return dict(self._snapshots.get(subject, {}))

    def page(self, asked: Selection) -> Page:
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
        self.strangers.settle()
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

    def _keep(self, made: Entry) -> None:
        if len(self._unwritten) < MAX_UNWRITTEN:
            self._unwritten.append(chain.fields(made))
        else:
            self._lost += 1

    def _loss(self) -> list[dict[str, Any]]:
        if not self._lost:
            return []
        loss = Entry(kind=Kind.LOSS, decision=Decision.FAILED, details={"count": self._lost})
        return [chain.fields(loss)]
