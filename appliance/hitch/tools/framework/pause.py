"""The switch behind `hitch pause`: it refuses every client's calls, but revokes no grant."""

import threading
import time
from pathlib import Path

from hitch.common.database import Database
from hitch.common.errors import Code, HitchError

MIGRATIONS = ["CREATE TABLE pause (id INTEGER PRIMARY KEY CHECK (id = 1), since INTEGER NOT NULL)"]


class PauseSwitch:
    def __init__(self, state: Path) -> None:
        self._database = Database(state / "pause.db", MIGRATIONS)
        self._lock = threading.Lock()
        rows = self._database.rows("SELECT since FROM pause")
        # Milliseconds since the epoch, or None while access is open.
        self.since: int | None = rows[0]["since"] if rows else None

    def check(self) -> None:
        """Raises while paused. It reads only memory, so it may run on the event loop."""
        if self.since is not None:
            hint = "Do not try again. Tell the owner, who can go on with `hitch resume`."
            raise HitchError(Code.PAUSED, "The owner has paused all access.", hint)

    def begin(self) -> None:
        """Pauses access. This takes effect before it is stored, so a full disk cannot delay it."""
        with self._lock:
            self.since = self.since or int(time.time() * 1000)
            self._database.rows("INSERT OR REPLACE INTO pause VALUES (1, ?)", self.since)

    def end(self) -> None:
        with self._lock:
            self._database.rows("DELETE FROM pause")
            self.since = None
