"""A grant is one consent by the owner. It begins as a code, and lives as long as its tokens."""

import sqlite3
from collections.abc import Callable
from dataclasses import dataclass

from authlib.oauth2.rfc6749 import AuthorizationCodeMixin, TokenMixin

from hitch.auth.clients import Client
from hitch.auth.credentials import digest, mint
from hitch.auth.refusals import SlowDownError
from hitch.auth.schema import Clock
from hitch.database import Database

CODE_LIFETIME = 5 * 60
ACCESS_LIFETIME = 60 * 60
REFRESH_LIFETIME = 30 * 24 * 60 * 60
# MCP hosts refresh from several workers at once, in bursts that can last over a minute.
REUSE_WINDOW = 2 * 60
REFRESHES_PER_MINUTE = 60
TOKENS_PER_GRANT = 500


@dataclass(frozen=True)
class Grant(AuthorizationCodeMixin, TokenMixin):
    """Stands for both the code and the refresh token in Authlib's checks."""

    id: int
    client_id: str
    resource: str
    scope: str
    redirect_uri: str | None
    code_challenge: str
    redeemed: bool
    code_challenge_method = "S256"

    def get_redirect_uri(self) -> str | None:
        return self.redirect_uri

    def get_scope(self) -> str:
        return self.scope

    def check_client(self, client: Client) -> bool:
        return client.id == self.client_id


def new_refresh_token(predecessor: str | None) -> str:
    """`FAMILY.SECRET`. The family gives away a spent token of any age, with none kept on disk."""
    family = _family(predecessor) if predecessor else mint("c2c_rt_")
    return mint(f"{family}.")


class Grants:
    def __init__(
        self, database: Database, clock: Clock, on_revoked: Callable[[str, str], None]
    ) -> None:
        """`on_revoked` is told the client's id, and why."""
        self._database = database
        self._clock = clock
        self._on_revoked = on_revoked

    def begin(
        self, code: str, client: Client, *, resource: str, scope: str, redirect: str, challenge: str
    ) -> None:
        self._database.rows(
            """INSERT INTO grants (
                code_hash, code_expires_at, client_id, resource, scope, redirect_uri, code_challenge
            ) VALUES (?, ?, ?, ?, ?, ?, ?)""",
            digest(code),
            self._clock() + CODE_LIFETIME,
            client.id,
            resource,
            scope,
            redirect,
            challenge,
        )

    def by_code(self, code: str) -> Grant | None:
        """A redeemed code is found too, so that its replay can be noticed."""
        return self._one(
            "SELECT * FROM grants WHERE code_hash = ? AND (redeemed OR code_expires_at > ?)",
            digest(code),
            self._clock(),
        )

    def by_refresh_token(self, token: str) -> Grant | None:
        return self._one(
            """SELECT grants.* FROM tokens JOIN grants ON grants.id = grant_id
            WHERE hash = ? AND kind = 'refresh' AND expires_at > ?""",
            digest(token),
            self._clock(),
        )

    def redeem(self, grant: Grant) -> None:
        self._database.rows("UPDATE grants SET redeemed = 1 WHERE id = ?", grant.id)

    def issue(self, grant: Grant, scope: str, access: str, refresh: str | None) -> None:
        self._check_rate(grant)
        self._add(grant, "access", access, scope, ACCESS_LIFETIME)
        if refresh:
            self._add(grant, "refresh", refresh, grant.scope, REFRESH_LIFETIME)
            self._database.rows(
                "UPDATE grants SET family_hash = ? WHERE id = ?", digest(_family(refresh)), grant.id
            )
        self._drop_oldest_tokens(grant)
        self._drop_expired()

    def issue_directly(self, client: Client, resource: str, scope: str, lifetime: int) -> str:
        """A grant of one access token. Its code is spent from the start, and told to no one."""
        code, access = mint("c2c_ac_"), mint("c2c_at_")
        self.begin(code, client, resource=resource, scope=scope, redirect="", challenge="")
        grant = self.by_code(code)
        assert grant
        self.redeem(grant)
        self._add(grant, "access", access, scope, lifetime)
        self._drop_expired()
        return access

    def retire(self, refresh_token: str) -> None:
        """The window opens at the first use. Later ones do not extend it."""
        self._database.rows(
            "UPDATE tokens SET expires_at = min(expires_at, ?) WHERE hash = ?",
            self._clock() + REUSE_WINDOW,
            digest(refresh_token),
        )

    def end(self, grant: Grant) -> None:
        self._database.rows("DELETE FROM grants WHERE id = ?", grant.id)
        self._on_revoked(grant.client_id, "its code was used twice")

    def end_family(self, refresh_token: str, why: str = "a spent refresh token was used") -> None:
        family = digest(_family(refresh_token))
        if grant := self._one("SELECT * FROM grants WHERE family_hash = ?", family):
            self._database.rows("DELETE FROM grants WHERE id = ?", grant.id)
            self._on_revoked(grant.client_id, why)

    def revoke(self, token: str) -> None:
        """An access token goes alone; a refresh token takes its grant along (RFC 7009)."""
        self.end_family(token, "the client gave up its grant")
        query = "SELECT grants.* FROM tokens JOIN grants ON grants.id = grant_id WHERE hash = ?"
        if grant := self._one(query, digest(token)):
            self._database.rows("DELETE FROM tokens WHERE hash = ?", digest(token))
            self._on_revoked(grant.client_id, "the client gave up an access token")

    def count_live(self) -> int:
        [(count,)] = self._database.rows(
            "SELECT count(DISTINCT grant_id) FROM tokens WHERE expires_at > ?", self._clock()
        )
        return int(count)

    def _one(self, query: str, *parameters: object) -> Grant | None:
        rows = self._database.rows(query, *parameters)
        return _grant(rows[0]) if rows else None

    def _add(self, grant: Grant, kind: str, token: str, scope: str, lifetime: int) -> None:
        now = self._clock()
        row = (digest(token), grant.id, kind, scope, now, now + lifetime)
        self._database.rows("INSERT INTO tokens VALUES (?, ?, ?, ?, ?, ?)", *row)

    def _check_rate(self, grant: Grant) -> None:
        """By grant, so that only a holder of its tokens can use up the allowance."""
        now = self._clock()
        [(recent,)] = self._database.rows(
            """SELECT count(*) FROM tokens
            WHERE grant_id = ? AND kind = 'refresh' AND issued_at BETWEEN ? AND ?""",
            grant.id,
            now - 60,
            now,
        )
        if recent >= REFRESHES_PER_MINUTE:
            raise SlowDownError()

    def _drop_oldest_tokens(self, grant: Grant) -> None:
        self._database.rows(
            """DELETE FROM tokens WHERE rowid IN (
                SELECT rowid FROM tokens WHERE grant_id = ? ORDER BY rowid DESC LIMIT -1 OFFSET ?
            )""",
            grant.id,
            TOKENS_PER_GRANT,
        )

    def _drop_expired(self) -> None:
        now = self._clock()
        self._database.rows("DELETE FROM tokens WHERE expires_at <= ?", now)
        self._database.rows(
            "DELETE FROM grants WHERE code_expires_at <= ? AND id NOT IN "
            "(SELECT grant_id FROM tokens)",
            now,
        )


def _family(refresh_token: str) -> str:
    return refresh_token.partition(".")[0]


def _grant(row: sqlite3.Row) -> Grant:
    return Grant(
        id=row["id"],
        client_id=row["client_id"],
        resource=row["resource"],
        scope=row["scope"],
        redirect_uri=row["redirect_uri"],
        code_challenge=row["code_challenge"],
        redeemed=bool(row["redeemed"]),
    )
