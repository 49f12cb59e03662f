"""The last authorised call through a public address: the only proof that a client is connected."""

import asyncio
import logging
import sqlite3
import time
from pathlib import Path

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from hitch import relaying
from hitch.auth.addresses import Address, Addresses
from hitch.auth.authority import Access
from hitch.auth.schema import Clock
from hitch.database import Database
from hitch.values import Value

# Calls through one address are written down no more often, so that they do not wait for the disk.
GRAIN_SECONDS = 60

MIGRATIONS = (
    """
    CREATE TABLE arrival (
        id INTEGER PRIMARY KEY CHECK (id = 1),
        url TEXT NOT NULL,
        client_name TEXT NOT NULL,
        at INTEGER NOT NULL,            -- milliseconds since the epoch
        lapsed INTEGER NOT NULL         -- its grant has ended since
    )
    """,
)

log = logging.getLogger("hitch.bridge")


class Arrival(Value):
    url: str
    client_name: str
    at: int
    lapsed: bool = False


class Arrivals:
    def __init__(self, state_dir: Path, clock: Clock = time.time) -> None:
        self._clock = clock
        self._database = Database(state_dir / "connection.db", MIGRATIONS)
        rows = self._database.rows("SELECT url, client_name, at, lapsed FROM arrival")
        self.last = Arrival(**rows[0]) if rows else None

    async def note(self, address: Address, client_name: str) -> None:
        last, now = self.last, int(self._clock() * 1000)
        is_known = last and (last.url, last.lapsed) == (address.resource, False)
        if last and is_known and 0 <= now - last.at < GRAIN_SECONDS * 1000:
            return
        self.last = Arrival(url=address.resource, client_name=client_name, at=now)
        await asyncio.to_thread(self._store, self.last)

    def lapse(self) -> None:
        """The address is kept: ChatGPT still has it, and its owner must hear if it changes."""
        if self.last and not self.last.lapsed:
            self.last = self.last.model_copy(update={"lapsed": True})
            self._store(self.last)

    def close(self) -> None:
        self._database.close()

    def _store(self, arrival: Arrival) -> None:
        row = (arrival.url, arrival.client_name, arrival.at, arrival.lapsed)
        try:
            self._database.rows("INSERT OR REPLACE INTO arrival VALUES (1, ?, ?, ?, ?)", *row)
        except sqlite3.Error as error:
            # A full disk must not cost a client its call.
            log.warning("The connection's state could not be stored: %s", error)


class NoteArrival:
    """Stands behind the bearer check, so that a stranger's request is never taken for a client."""

    def __init__(self, app: ASGIApp, arrivals: Arrivals, addresses: Addresses) -> None:
        self._app = app
        self._arrivals = arrivals
        self._addresses = addresses

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = Headers(scope=scope)
        address = self._addresses.find(headers.get("host", ""))
        access: Access = scope["hitch.access"]
        # The owner's own script, with a token from `hitch token`, says nothing about ChatGPT.
        # Nor does another hitch.
        is_other = access.is_minted or relaying.HEADER in headers
        if address and address == self._addresses.public and not is_other:
            await self._arrivals.note(address, access.client_name)
        await self._app(scope, receive, send)
