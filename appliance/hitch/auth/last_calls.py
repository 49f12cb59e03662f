"""When each grant was last used."""

import logging
import sqlite3
from concurrent.futures import ThreadPoolExecutor

from hitch.auth.schema import Clock
from hitch.database import Database

# A grant's calls are stored once in each period. The exact time is kept in memory.
PERIOD_SECONDS = 60

log = logging.getLogger("hitch.auth")


class LastCalls:
    def __init__(self, database: Database, clock: Clock) -> None:
        self._database = database
        self._clock = clock
        self._writer = ThreadPoolExecutor(max_workers=1, thread_name_prefix="last-call")
        self._times: dict[str, float] = {}

    def note(self, grant_id: str) -> None:
        """Records a call without waiting for the disk, so it may run on the event loop."""
        before, now = self._times.get(grant_id, 0), self._clock()
        self._times[grant_id] = now
        if before // PERIOD_SECONDS != now // PERIOD_SECONDS:
            self._writer.submit(self._store, grant_id, now)

    def since_start(self, grant_id: str) -> float | None:
        return self._times.get(grant_id)

    def close(self) -> None:
        self._writer.shutdown()

    def _store(self, grant_id: str, at: float) -> None:
        try:
            query = "UPDATE grants SET last_call_at = ? WHERE public_id = ?"
            self._database.rows(query, at, grant_id)
        except sqlite3.Error as error:
            log.warning("The time of a grant's last call could not be stored: %s", error)
