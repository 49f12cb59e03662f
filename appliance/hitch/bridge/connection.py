"""MERGED: write one docstring for this file.

The last authorised call through a public address: the only proof that a client is connected.

Asks cloudflared how it is. Never through the public name, which DNS may not know for minutes.
"""

import asyncio
import json
import logging
import re
import sqlite3
import time
from contextlib import closing
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from typing import Any, NoReturn

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Receive, Scope, Send

from hitch.bridge.oauth.addresses import BridgeAddress, BridgeAddresses, parse_public_address
from hitch.bridge.oauth.authority import TokenAccess
from hitch.bridge.oauth.storage import Clock
from hitch.common import callers
from hitch.common.database import Database
from hitch.common.values import Value

# Calls through one address are written down no more often, so that they do not wait for the disk.
STORE_EVERY_SECONDS = 60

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


class LastSeen(Value):
    url: str
    client_name: str
    at: int
    lapsed: bool = False


class LastSeenStore:
    def __init__(self, state_dir: Path, clock: Clock = time.time) -> None:
        self._clock = clock
        self._database = Database(state_dir / "connection.db", MIGRATIONS)
        rows = self._database.rows("SELECT url, client_name, at, lapsed FROM arrival")
        self.last = LastSeen(**rows[0]) if rows else None

    async def note(self, address: BridgeAddress, client_name: str) -> None:
        last, now = self.last, int(self._clock() * 1000)
        is_known = last and (last.url, last.lapsed) == (address.resource, False)
        if last and is_known and 0 <= now - last.at < STORE_EVERY_SECONDS * 1000:
            return
        self.last = LastSeen(url=address.resource, client_name=client_name, at=now)
        await asyncio.to_thread(self._store, self.last)

    def lapse(self) -> None:
        """The address is kept: ChatGPT still has it, and its owner must hear if it changes."""
        if self.last and not self.last.lapsed:
            self.last = self.last.model_copy(update={"lapsed": True})
            self._store(self.last)

    def close(self) -> None:
        self._database.close()

    def _store(self, arrival: LastSeen) -> None:
        row = (arrival.url, arrival.client_name, arrival.at, arrival.lapsed)
        try:
            self._database.rows("INSERT OR REPLACE INTO arrival VALUES (1, ?, ?, ?, ?)", *row)
        except sqlite3.Error as error:
            # A full disk must not cost a client its call.
            log.warning("The connection's state could not be stored: %s", error)


class RecordLastSeen:
    """Stands behind the bearer check, so that a stranger's request is never taken for a client."""

    def __init__(self, app: ASGIApp, arrivals: LastSeenStore, addresses: BridgeAddresses) -> None:
        self._app = app
        self._arrivals = arrivals
        self._addresses = addresses

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = Headers(scope=scope)
        address = self._addresses.find(headers.get("host", ""))
        access: TokenAccess = scope["hitch.access"]
        # The owner's own script, with a token from `hitch token`, says nothing about ChatGPT.
        # Nor does another hitch.
        is_other = access.is_owner_token or callers.RELAY_HEADER in headers
        if address and address == self._addresses.public and not is_other:
            await self._arrivals.note(address, access.client_name)
        await self._app(scope, receive, send)


POLL_SECONDS = 2
ANSWER_SECONDS = 3
ANSWER_BYTES = 4096
# Whatever answers can make the bridge an issuer, so it may name nothing but a quick tunnel.
_QUICK_NAME = re.compile(r"[a-z0-9](?:[a-z0-9-]{0,61}[a-z0-9])?\.trycloudflare\.com")


class CloudflaredMonitor:
    def __init__(
        self, metrics: tuple[str, int], is_quick: bool, addresses: BridgeAddresses
    ) -> None:
        self._metrics = metrics
        self._is_quick = is_quick
        self._addresses = addresses

    def is_ready(self) -> bool:
        if self._is_quick and not self._adopt_name():
            return False
        return self._get("/ready") is not None

    def follow(self) -> NoReturn:
        """The engine may restart a quick tunnel at any time, and it comes back under a new name."""
        while True:
            self._adopt_name()
            time.sleep(POLL_SECONDS)

    def _adopt_name(self) -> bool:
        name = (self._get("/quicktunnel") or {}).get("hostname")
        if not (isinstance(name, str) and _QUICK_NAME.fullmatch(name)):
            return False
        address = parse_public_address(f"https://{name}")
        if address != self._addresses.public:
            self._addresses.public = address
            log.info("The public address is now %s", address.resource)
        return True

    def _get(self, path: str) -> dict[str, Any] | None:
        try:
            with closing(HTTPConnection(*self._metrics, timeout=ANSWER_SECONDS)) as connection:
                connection.request("GET", path)
                response = connection.getresponse()
                untrusted = json.loads(response.read(ANSWER_BYTES))
        except (OSError, HTTPException, ValueError, RecursionError):
            return None
        return untrusted if response.status == 200 and isinstance(untrusted, dict) else None
