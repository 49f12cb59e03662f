"""Stores grants, their tokens, and the workspaces that each covers.

A grant is one consent by the owner. It begins as an authorization code, and lasts as long as its
tokens.
"""

import secrets
import sqlite3
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass

from authlib.oauth2.rfc6749 import AuthorizationCodeMixin, TokenMixin

from hitch.bridge.oauth import scoping
from hitch.bridge.oauth.clients import OWNER_TOKEN_CLIENT, OAuthClient
from hitch.bridge.oauth.errors import SlowDownError
from hitch.common.callers import Scope
from hitch.common.credentials import Clock, hash_secret, new_secret
from hitch.common.database import Database
from hitch.common.errors import Code, HitchError

CODE_LIFETIME = 5 * 60
ACCESS_LIFETIME = 60 * 60
REFRESH_LIFETIME = 30 * 24 * 60 * 60
# MCP hosts refresh from several workers at once, in bursts that can last over a minute.
REUSE_WINDOW = 2 * 60
REFRESHES_PER_MINUTE = 60
MAX_TOKENS_PER_GRANT = 500


@dataclass(frozen=True)
class OAuthGrant(AuthorizationCodeMixin, TokenMixin):
    """A grant. It stands for both the code and the refresh token in Authlib's checks."""

    id: int
    public_id: str
    client_id: str
    resource: str
    scope: str
    redirect_uri: str | None
    code_challenge: str
    redeemed: bool
    # The client asked for these, and the owner did not tick them.
    declined: frozenset[Scope]
    # The code was sent to the client twice, so a second use of it is not a sign of theft.
    code_repeated: bool
    code_challenge_method = "S256"

    def get_redirect_uri(self) -> str | None:
        return self.redirect_uri

    def get_scope(self) -> str:
        return self.scope

    def check_client(self, client: OAuthClient) -> bool:
        return client.id == self.client_id


def new_grant_id() -> str:
    return f"grant_{secrets.token_hex(6)}"


def new_refresh_token(predecessor: str | None) -> str:
    """Returns a token of the form `FAMILY.SECRET`.

    All of a grant's refresh tokens share the family. So the replay of a spent token of any age is
    detected, although none is kept on disk.
    """
    family = _family(predecessor) if predecessor else new_secret("c2c_rt_")
    return new_secret(f"{family}.")


class GrantStore:
    """Reads and writes the grants. Call every method that writes inside a transaction."""

    def __init__(
        self, database: Database, clock: Clock, on_revoked: Callable[[OAuthGrant, str], None]
    ) -> None:
        """`on_revoked` is called with the grant and the reason."""
        self._database = database
        self._clock = clock
        self._on_revoked = on_revoked

    def create(
        self,
        public_id: str,
        code: str,
        client: OAuthClient,
        *,
        resource: str,
        scope: str,
        redirect: str = "",
        challenge: str = "",
        declined: Collection[Scope] = (),
    ) -> None:
        self._database.rows(
            """INSERT INTO grants (
                public_id, created_at, code_hash, code_expires_at, client_id, resource, scope,
                redirect_uri, code_challenge, declined_scope
            ) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)""",
            public_id,
            self._clock(),
            hash_secret(code),
            self._clock() + CODE_LIFETIME,
            client.id,
            resource,
            scope,
            redirect,
            challenge,
            " ".join(sorted(declined)),
        )

    def by_public_id(self, public_id: str) -> OAuthGrant | None:
        return self._find("SELECT * FROM grants WHERE public_id = ?", public_id)

    def by_code(self, code: str) -> OAuthGrant | None:
        """Returns the code's grant, even if it was redeemed, so that a replay is noticed."""
        return self._find(
            "SELECT * FROM grants WHERE code_hash = ? AND (redeemed OR code_expires_at > ?)",
            hash_secret(code),
            self._clock(),
        )

    def by_refresh_token(self, token: str) -> OAuthGrant | None:
        return self._find(
            """SELECT grants.* FROM tokens JOIN grants ON grants.id = grant_id
            WHERE hash = ? AND kind = 'refresh' AND expires_at > ?""",
            hash_secret(token),
            self._clock(),
        )

    def repeat_code(self, public_id: str) -> bool:
        """Notes that the code goes to the client again. Returns False if it was redeemed."""
        query = "UPDATE grants SET code_repeated = 1 WHERE public_id = ? AND NOT redeemed"
        return bool(self._database.rows(f"{query} RETURNING 1", public_id))

    def redeem(self, grant: OAuthGrant) -> None:
        self._database.rows("UPDATE grants SET redeemed = 1 WHERE id = ?", grant.id)

    def issue(self, grant: OAuthGrant, scope: str, access: str, refresh: str | None) -> None:
        self._check_rate(grant)
        self._add_token(grant, "access", access, scope, ACCESS_LIFETIME)
        if refresh:
            self._add_token(grant, "refresh", refresh, grant.scope, REFRESH_LIFETIME)
            self._database.rows(
                "UPDATE grants SET family_hash = ? WHERE id = ?",
                hash_secret(_family(refresh)),
                grant.id,
            )
        self._drop_oldest_tokens(grant)
        self._drop_expired()

    def issue_owner_token(self, public_id: str, resource: str, scope: str, lifetime: int) -> str:
        """Returns an access token for a grant of the owner's, which is made if it does not exist.

        The grant's code is redeemed from the start, and never given out.
        """
        if self.by_public_id(public_id) is None:
            self.create(
                public_id, new_secret("c2c_ac_"), OWNER_TOKEN_CLIENT, resource=resource, scope=scope
            )
        grant, access = self.by_public_id(public_id), new_secret("c2c_at_")
        assert grant
        if grant.client_id != OWNER_TOKEN_CLIENT.id:
            message = f"{public_id} is a paired client's grant."
            raise HitchError(Code.INVALID_ARGUMENTS, message, "Leave grantId out.")
        self.redeem(grant)
        self._database.rows("UPDATE grants SET resource = ? WHERE id = ?", resource, grant.id)
        self._add_token(grant, "access", access, scope, lifetime)
        self._drop_expired()
        return access

    def retire(self, refresh_token: str) -> None:
        """Lets a used token expire after `REUSE_WINDOW`. A later use does not extend that."""
        self._database.rows(
            "UPDATE tokens SET expires_at = min(expires_at, ?) WHERE hash = ?",
            self._clock() + REUSE_WINDOW,
            hash_secret(refresh_token),
        )

    def remove(self, grant: OAuthGrant) -> None:
        self._database.rows("DELETE FROM grants WHERE id = ?", grant.id)

    def revoke_replayed_code(self, grant: OAuthGrant) -> None:
        self.remove(grant)
        self._on_revoked(grant, "its code was used twice")

    def revoke_family(
        self, refresh_token: str, why: str = "a spent refresh token was used"
    ) -> None:
        family = hash_secret(_family(refresh_token))
        if grant := self._find("SELECT * FROM grants WHERE family_hash = ?", family):
            self.remove(grant)
            self._on_revoked(grant, why)

    def revoke(self, token: str) -> None:
        """Revokes an access token alone, or a refresh token with its grant (RFC 7009)."""
        self.revoke_family(token, "the client gave up its grant")
        query = "SELECT grants.* FROM tokens JOIN grants ON grants.id = grant_id WHERE hash = ?"
        if grant := self._find(query, hash_secret(token)):
            self._database.rows("DELETE FROM tokens WHERE hash = ?", hash_secret(token))
            self._on_revoked(grant, "the client gave up an access token")

    def count_live(self) -> int:
        [(count,)] = self._database.rows(
            "SELECT count(DISTINCT grant_id) FROM tokens WHERE expires_at > ?", self._clock()
        )
        return int(count)

    def share(self, grant_id: str, workspace_ids: Iterable[str]) -> None:
        for workspace_id in workspace_ids:
            self._database.rows(
                "INSERT OR IGNORE INTO shares VALUES (?, ?)", grant_id, workspace_id
            )

    def withdraw(self, grant_id: str, workspace_id: str) -> None:
        self._database.rows(
            "DELETE FROM shares WHERE grant_id = ? AND workspace_id = ?", grant_id, workspace_id
        )

    def sync_workspaces(self, added_at: Mapping[str, int], before_upgrade: Collection[str]) -> None:
        """Withdraws every workspace that was removed since the last start.

        `added_at` has the time at which each registered workspace was added. A folder that was
        removed and added again has the same id and another time, so it is withdrawn too.
        Grants from format 1, which covered every workspace, get those in `before_upgrade`, once.
        """
        # Only differences are written, so that the bridge can start on a full disk.
        known = {tuple(row) for row in self._database.rows("SELECT id, added_at FROM workspaces")}
        for workspace_id, _ in known - added_at.items():
            self._database.rows("DELETE FROM shares WHERE workspace_id = ?", workspace_id)
            self._database.rows("DELETE FROM workspaces WHERE id = ?", workspace_id)
        for row in added_at.items() - known:
            self._database.rows("INSERT INTO workspaces VALUES (?, ?)", *row)
        migrated = "UPDATE grants SET needs_shares = 0 WHERE needs_shares RETURNING public_id"
        for (grant_id,) in self._database.rows(migrated):
            self.share(grant_id, added_at.keys() & before_upgrade)

    def _find(self, query: str, *parameters: object) -> OAuthGrant | None:
        rows = self._database.rows(query, *parameters)
        return _grant_from_row(rows[0]) if rows else None

    def _add_token(
        self, grant: OAuthGrant, kind: str, token: str, scope: str, lifetime: int
    ) -> None:
        now = self._clock()
        row = (hash_secret(token), grant.id, kind, scope, now, now + lifetime)
        self._database.rows("INSERT INTO tokens VALUES (?, ?, ?, ?, ?, ?)", *row)

    def _check_rate(self, grant: OAuthGrant) -> None:
        """Limits refreshes for each grant, so that only its holder can use up the limit."""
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

    def _drop_oldest_tokens(self, grant: OAuthGrant) -> None:
        self._database.rows(
            """DELETE FROM tokens WHERE rowid IN (
                SELECT rowid FROM tokens WHERE grant_id = ? ORDER BY rowid DESC LIMIT -1 OFFSET ?
            )""",
            grant.id,
            MAX_TOKENS_PER_GRANT,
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


def _grant_from_row(row: sqlite3.Row) -> OAuthGrant:
    return OAuthGrant(
        id=row["id"],
        public_id=row["public_id"],
        client_id=row["client_id"],
        resource=row["resource"],
        scope=row["scope"],
        redirect_uri=row["redirect_uri"],
        code_challenge=row["code_challenge"],
        redeemed=bool(row["redeemed"]),
        declined=scoping.parse_scopes(row["declined_scope"]),
        code_repeated=bool(row["code_repeated"]),
    )
