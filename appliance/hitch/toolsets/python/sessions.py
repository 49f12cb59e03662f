"""The sessions of one instance: those that live, and those whose end has yet to be told."""

import hashlib
import logging
import sqlite3
import threading
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from hitch.database import Database
from hitch.errors import Code, HitchError
from hitch.identity import Identity
from hitch.toolsets.python.cell import Cell
from hitch.toolsets.python.session import Session, lost

# Each holds a sandbox and a copy of its project. `sandbox.running` lowers this.
MAX_SESSIONS = 4
MAX_ENDINGS = 1000

_FORMATS = ["CREATE TABLE endings (key TEXT NOT NULL UNIQUE, why TEXT NOT NULL)"]

log = logging.getLogger("hitch.python")


@dataclass(frozen=True)
class Key:
    identity: Identity
    workspace: str
    project: str
    name: str

    @property
    def digest(self) -> str:
        return self._digest(self.identity.grant_id)

    @property
    def migrated_digest(self) -> str | None:
        """Before grants had ids, an ending was stored under the client's id."""
        return self._digest(self.identity.client_id) if self.identity.is_migrated else None

    def _digest(self, holder: str) -> str:
        fields = (holder, self.workspace, self.project, self.name)
        return hashlib.sha256(ascii(fields).encode()).hexdigest()


class Sessions:
    def __init__(self, folder: Path) -> None:
        self._database = Database(folder / "sessions.db", _FORMATS)
        self._lock = threading.Lock()
        self._living: dict[Key, Session] = {}

    def submit(self, key: Key, cell: Cell, is_reset: bool) -> None:
        """It blocks, but not for the cell."""
        with self._lock:
            if is_reset:
                self._end(key, "It was reset.")
            elif (session := self._living.get(key)) and session.offer(cell):
                return
            query = "DELETE FROM endings WHERE key IN (?, ?) RETURNING why"
            why = self._database.rows(query, key.digest, key.migrated_digest)
            if why and not is_reset:
                raise lost(why[0]["why"])
            self._make_room(min(MAX_SESSIONS, cell.request.workspace.policy.sandbox.running))
            # Now, since a bridge that is killed writes nothing.
            self._record(key, "hitch was restarted.")
            self._living[key] = Session(cell, partial(self._ended, key))
            self._living[key].begin()

    def _make_room(self, limit: int) -> None:
        living = self._living.copy()
        if len(living) < limit:
            return
        idle = [key for key, session in living.items() if not session.is_busy]
        if not idle:
            message = f"There may be {limit} Python sessions, and each is busy."
            raise HitchError(Code.BUSY, message, "Try later, or use run_command.")
        oldest = min(idle, key=lambda each: living[each].used_at)
        self._end(oldest, f"There may be {limit} at once, and it made room for a newer one.")

    def _end(self, key: Key, why: str) -> None:
        if (session := self._living.get(key)) and session.offer(why):
            session.join()

    def _ended(self, key: Key, why: str | None) -> None:
        """In the session's thread, for which the holder of the lock may be waiting."""
        try:
            self._record(key, why)
        except (HitchError, sqlite3.Error) as error:
            log.warning("The end of a Python session is not on record: %s", error)
        # Last: whoever does not find it here finds its ending.
        del self._living[key]

    def _record(self, key: Key, why: str | None) -> None:
        with self._database.transaction():
            self._database.rows("DELETE FROM endings WHERE key = ?", key.digest)
            if why:
                said = why.encode(errors="replace").decode()
                self._database.rows("INSERT INTO endings VALUES (?, ?)", key.digest, said)
            newest = "SELECT rowid FROM endings ORDER BY rowid DESC LIMIT ?"
            self._database.rows(f"DELETE FROM endings WHERE rowid NOT IN ({newest})", MAX_ENDINGS)
