"""Lists the paired clients and their active grants, and tracks when each grant was last used."""

import logging
import sqlite3
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Self
from urllib.parse import urlsplit

from pydantic import Field

from hitch.bridge.oauth import scoping
from hitch.bridge.oauth.clients import OWNER_TOKEN_CLIENT
from hitch.common.callers import Identity
from hitch.common.credentials import Clock
from hitch.common.database import Database
from hitch.common.values import Value

# The columns from which `GrantHolder.of` reads, in a query that joins grants and clients.
HOLDER_COLUMNS = """public_id, client_id, clients.name, migrated, (
    SELECT group_concat(workspace_id, ' ') FROM shares WHERE shares.grant_id = public_id
) AS workspace_ids"""

# A grant's calls are stored once in each period. The exact time is kept in memory.
PERIOD_SECONDS = 60

log = logging.getLogger("hitch.auth")


class GrantHolder(Value):
    """Who holds a grant, and the workspaces that it covers."""

    grant_id: str
    client_id: str
    client_name: str
    sees_unowned_records: bool = Field(exclude=True)
    # None covers every workspace, later ones too.
    workspace_ids: frozenset[str] | None

    @classmethod
    def of(cls, row: sqlite3.Row, **more: object) -> Self:
        is_cli_token = row["client_id"] == OWNER_TOKEN_CLIENT.id
        shared = frozenset((row["workspace_ids"] or "").split())
        return cls(
            grant_id=row["public_id"],
            client_id=row["client_id"],
            client_name=row["name"],
            # Such tokens are short-lived, so a new one must reach what was stored with no grant id.
            sees_unowned_records=is_cli_token or bool(row["migrated"]),
            workspace_ids=None if is_cli_token else shared,
            **more,
        )

    @property
    def is_cli_token(self) -> bool:
        """Whether `hitch token` or `hitch mcp` made it, and no client was paired."""
        return self.client_id == OWNER_TOKEN_CLIENT.id

    @property
    def identity(self) -> Identity:
        return Identity(self.grant_id, self.client_id, self.sees_unowned_records)

    def covers(self, workspace_id: str) -> bool:
        return self.workspace_ids is None or workspace_id in self.workspace_ids


class ActiveGrant(GrantHolder):
    """A grant that has a live token. Times are milliseconds since the epoch."""

    hosts: tuple[str, ...]
    scopes: tuple[str, ...]
    created_at: int
    last_call_at: int | None


class PairedClient(Value):
    id: str
    name: str
    # The hosts of its redirect URIs. Unlike its name, these cannot be faked.
    hosts: tuple[str, ...]
    # How many of its grants have a live token, and all the scopes of those.
    grants: int
    scopes: tuple[str, ...]
    # When its newest live token was issued, in milliseconds since the epoch.
    issued_at: int | None


def list_paired_clients(database: Database, now: float) -> list[PairedClient]:
    rows = database.rows(
        """SELECT clients.id, name, redirect_uris, count(DISTINCT grant_id) AS live,
            group_concat(tokens.scope, ' ') AS scope, max(issued_at) AS issued_at
        FROM clients LEFT JOIN grants ON client_id = clients.id
        LEFT JOIN tokens ON grant_id = grants.id AND expires_at > ?
        WHERE paired GROUP BY clients.id ORDER BY clients.rowid""",
        now,
    )
    return [
        PairedClient(
            id=row["id"],
            name=row["name"],
            hosts=_redirect_hosts(row),
            grants=row["live"],
            scopes=tuple(sorted(scoping.parse_scopes(row["scope"] or ""))),
            issued_at=_milliseconds(row["issued_at"]),
        )
        for row in rows
    ]


def list_active_grants(
    database: Database, now: float, last_call: Callable[[str], float | None]
) -> list[ActiveGrant]:
    """Returns the oldest first. `last_call` gives a newer time than the stored one, if any."""
    rows = database.rows(
        f"""SELECT {HOLDER_COLUMNS}, redirect_uris, scope, created_at, last_call_at
        FROM grants JOIN clients ON clients.id = client_id
        WHERE grants.id IN (SELECT grant_id FROM tokens WHERE expires_at > ?) ORDER BY grants.id""",
        now,
    )
    return [
        ActiveGrant.of(
            row,
            hosts=_redirect_hosts(row),
            scopes=tuple(sorted(scoping.parse_scopes(row["scope"]))),
            created_at=_milliseconds(row["created_at"]),
            last_call_at=_milliseconds(last_call(row["public_id"]) or row["last_call_at"]),
        )
        for row in rows
    ]


def _redirect_hosts(row: sqlite3.Row) -> tuple[str, ...]:
    return tuple(sorted({urlsplit(uri).netloc for uri in row["redirect_uris"].split()}))


def _milliseconds(seconds: float | None) -> int | None:
    return None if seconds is None else int(seconds * 1000)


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
