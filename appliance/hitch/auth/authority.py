"""The only way to `auth.db`. Every method but `verify` and `covers` may wait for the disk."""

import time
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from pathlib import Path

from hitch.audit.entries import OWNER as BY_OWNER
from hitch.audit.entries import Kind, acting
from hitch.audit.strangers import Attempt
from hitch.audit.trail import Trail
from hitch.auth import documents, roster, scoping
from hitch.auth.addresses import Address, Addresses
from hitch.auth.clients import MINTED, Client, Clients
from hitch.auth.consenting import Consents
from hitch.auth.credentials import digest
from hitch.auth.grants import Grant, Grants, new_grant_id
from hitch.auth.last_calls import LastCalls
from hitch.auth.minting import Minted, Order
from hitch.auth.pairing import Pairing, PairingCodes
from hitch.auth.protocol import Reply, Request, Server
from hitch.auth.refusals import UnlistedClientError
from hitch.auth.schema import MIGRATIONS, Clock
from hitch.auth.sharing import Shares
from hitch.database import Database
from hitch.errors import Code, HitchError
from hitch.policy.schema import OAuthPolicy
from hitch.scopes import Scope
from hitch.values import Value


class Access(roster.Holder):
    """What a valid access token stands for."""

    scopes: frozenset[Scope]


class Summary(Value):
    clients: int  # that were ever paired; a stranger's registration does not count
    grants: int  # that have a live token
    pairing_active: bool


class Authority:
    def __init__(
        self,
        state_dir: Path,
        clock: Clock = time.time,
        *,
        policy: OAuthPolicy | None = None,
        trail: Trail | None = None,
    ) -> None:
        self._state_dir, self._trail = state_dir, trail
        # Given no policy, it fetches from nowhere.
        self.policy = policy or OAuthPolicy(metadata_hosts=())
        self._clock = clock
        # Called with a grant's id when its client gives it up, or a stolen secret is noticed.
        self.on_grant_ended: Callable[[str], None] = lambda _: None
        self._database = Database(state_dir / "auth.db", MIGRATIONS)
        # With a connection of its own, `verify` never queues behind a write.
        self._reader = Database(state_dir / "auth.db", MIGRATIONS)
        self._clients = Clients(self._database, clock, self.policy.redirect_hosts)
        self._grants = Grants(self._database, clock, self._record_revoked)
        self._pairing = PairingCodes(self._database, clock)
        self._shares = Shares(self._database)
        self._last_calls = LastCalls(self._database, clock)
        self.consents = Consents(
            self._database, clock, self._clients, self._grants, lambda: self.trail
        )
        self._fetches = documents.Allowance(clock)

    @property
    def trail(self) -> Trail:
        """Opened only when it is needed, so that a damaged one cannot hinder a revocation."""
        self._trail = self._trail or Trail(self._state_dir)
        return self._trail

    def verify(self, token: str, resource: str) -> Access | None:
        """One indexed read, fit for the event loop. No cache, so a revocation holds at once."""
        rows = self._reader.rows(
            f"""SELECT {roster.HOLDER_COLUMNS}, tokens.scope, redirect_uris FROM tokens
            JOIN grants ON grants.id = tokens.grant_id JOIN clients ON clients.id = client_id
            WHERE hash = ? AND kind = 'access' AND expires_at > ? AND resource = ?""",
            digest(token),
            self._clock(),
            resource,
        )
        for row in rows:
            if self._clients.permits(row["redirect_uris"].split()):
                self._last_calls.note(row["public_id"])
                return Access.of(row, scopes=scoping.permissions(row["scope"]))
        if token:  # A client's first request has none, and learns from the refusal how to ask.
            self.trail.strangers.refused(Attempt.ACCESS_TOKEN)
        return None

    def covers(self, grant_id: str, workspace_id: str) -> bool:
        """Returns whether the grant has a live token, and covers the workspace."""
        rows = self._reader.rows(
            f"""SELECT {roster.HOLDER_COLUMNS} FROM grants JOIN clients ON clients.id = client_id
            WHERE public_id = ?
            AND EXISTS (SELECT 1 FROM tokens WHERE grant_id = grants.id AND expires_at > ?)""",
            grant_id,
            self._clock(),
        )
        return any(roster.Holder.of(row).covers(workspace_id) for row in rows)

    # For the owner

    def new_pairing(self) -> Pairing:
        with self._database.transaction(), acting(BY_OWNER):
            self.trail.record(Kind.PAIRING, details={"made": "a new code"})
            return self._pairing.replace()

    def mint(self, order: Order, addresses: Addresses) -> Minted:
        scopes, seconds, url = order.scopes(), order.seconds(), order.address(addresses).resource
        expires_at = int((self._clock() + seconds) * 1000)
        grant_id = order.grant_id or new_grant_id()
        with self._database.transaction():
            terms = {"scope": " ".join(scopes), "address": url, "expiresAt": expires_at}
            self.trail.record_first(Kind.GRANT, client=MINTED, grant_id=grant_id, details=terms)
            self._clients.save(MINTED)
            self._clients.keep(MINTED)
            token = self._grants.issue_directly(grant_id, url, " ".join(scopes), seconds)
        return Minted(
            access_token=token, grant_id=grant_id, scopes=scopes, mcp_url=url, expires_at=expires_at
        )

    def revoke_all(self) -> None:
        with self._database.transaction():
            self._clients.remove_all()
            self._pairing.cancel()
        with suppress(HitchError), acting(BY_OWNER):
            self.trail.record(Kind.REVOCATION, details={"why": "the owner ended every grant"})
            self.trail.flush()

    def paired(self) -> list[roster.Paired]:
        return roster.paired(self._database, self._clock())

    def live_grants(self) -> list[roster.LiveGrant]:
        return roster.live_grants(self._database, self._clock(), self._last_calls.since_start)

    def sync_workspaces(self, added_at: Mapping[str, int], before_upgrade: Collection[str]) -> None:
        """Call it at each start, before any client is served. See `Shares.sync`."""
        with self._database.transaction():
            self._shares.sync(added_at, before_upgrade)

    def share(self, grant_id: str, workspace_id: str) -> None:
        with self._database.transaction():
            if self._grants.by_public_id(grant_id) is None:
                raise HitchError(Code.NOT_FOUND, "That grant has ended.", "See `hitch clients`.")
            self._shares.add(grant_id, [workspace_id])

    def withdraw(self, grant_id: str, workspace_id: str) -> None:
        with self._database.transaction():
            self._shares.remove(grant_id, workspace_id)

    def revoke_grant(self, grant_id: str) -> None:
        """Ends one grant. Its client keeps any other, and is forgotten if it has none."""
        with self._database.transaction():
            if grant := self._grants.by_public_id(grant_id):
                self._grants.remove(grant)
                self._clients.remove_if_unused(grant.client_id)

    def revoke_client(self, client_id: str) -> Client:
        with self._database.transaction():
            if (client := self._clients.find(client_id)) is None:
                raise HitchError(
                    Code.NOT_FOUND, "No client or grant has that id.", "See `hitch clients`."
                )
            self._clients.remove(client)
        return client

    def summary(self) -> Summary:
        return Summary(
            clients=self._clients.count_paired(),
            grants=self._grants.count_live(),
            pairing_active=self._pairing.is_live(),
        )

    def close(self) -> None:
        self._last_calls.close()
        if self._trail:
            self._trail.close()
        self._reader.close()
        self._database.close()

    # For anyone who can reach the bridge. A refusal is an `OAuth2Error` or a `Reply`.

    def register(self, untrusted_json: bytes) -> Client:
        with self._database.transaction():
            return self._clients.register(untrusted_json)

    def permit_fetch(self, client_id: str) -> bool:
        """Whether the client's document is to be fetched first. No step after consent needs it."""
        if not documents.is_url(client_id):
            return False
        if documents.publisher(client_id) not in self.policy.metadata_hosts:
            raise UnlistedClientError()
        if self._clients.was_saved_within(client_id, documents.FRESH_SECONDS):
            return False
        self._fetches.spend(client_id if self._clients.is_paired(client_id) else None)
        return True

    def register_document(self, url: str, untrusted_json: bytes) -> None:
        with self._database.transaction():
            self._clients.save(documents.parse(url, untrusted_json))

    def exchange(self, address: Address, parameters: Mapping[str, str]) -> Reply:
        """Authlib returns its refusals, so a revocation that comes with one is committed."""
        request = Request("POST", address, parameters)
        with self._database.transaction():
            reply = Server(address, self._clients, self._grants).create_token_response(request)
        if reply.status_code == 200:
            issued = {"for": parameters["grant_type"]}
            grant_id = (request.authorization_code or request.refresh_token).public_id
            self.trail.record(Kind.TOKEN, client=request.client, grant_id=grant_id, details=issued)
        else:
            self.trail.strangers.refused(Attempt.CODE_OR_REFRESH_TOKEN)
        return reply

    def revoke(self, token: str) -> None:
        with self._database.transaction():
            self._grants.revoke(token)

    def _record_revoked(self, grant: Grant, why: str) -> None:
        who = {"client": self._clients.find(grant.client_id), "grant_id": grant.public_id}
        self.trail.record(Kind.REVOCATION, details={"why": why}, **who)
        if self._grants.by_public_id(grant.public_id) is None:
            self.on_grant_ended(grant.public_id)
