"""The one door to `auth.db`. Every method but `verify` may wait for the disk."""

import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from authlib.oauth2 import OAuth2Error
from authlib.oauth2.rfc6749 import InvalidRequestError

from hitch.audit.entries import OWNER as BY_OWNER
from hitch.audit.entries import Kind, acting
from hitch.audit.strangers import Attempt
from hitch.audit.trail import Trail
from hitch.auth import documents, roster, scoping
from hitch.auth.addresses import Address, Addresses
from hitch.auth.clients import MINTED, Client, Clients
from hitch.auth.credentials import digest
from hitch.auth.grants import Grants
from hitch.auth.minting import Minted, Order
from hitch.auth.pairing import Pairing, PairingCodes, Verdict
from hitch.auth.protocol import OWNER, Reply, Request, Server
from hitch.auth.refusals import UnlistedClientError, UnrecordedError
from hitch.auth.schema import MIGRATIONS, Clock
from hitch.auth.tickets import Tickets
from hitch.database import Database
from hitch.errors import Code, HitchError
from hitch.policy.schema import OAuthPolicy
from hitch.scopes import Scope
from hitch.values import Value


class Access(Value):
    """What a valid access token stands for."""

    client_id: str
    client_name: str
    scopes: frozenset[Scope]

    @property
    def is_minted(self) -> bool:
        """By `hitch token`, so its use says nothing of whether a client is connected."""
        return self.client_id == MINTED.id


class Summary(Value):
    clients: int  # that were ever paired; a stranger's registration does not count
    grants: int  # that have a live token
    pairing_active: bool


@dataclass(frozen=True)
class Question:
    """A valid authorization request, to be put to the owner."""

    request_id: str
    client_name: str
    redirect_uri: str
    scope: str
    verdict: Verdict | None = None  # on the pairing code that was just tried
    publisher: str | None = None  # the host of the client's metadata document, if it has one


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
        self._database = Database(state_dir / "auth.db", MIGRATIONS)
        # With a connection of its own, `verify` never queues behind a write.
        self._reader = Database(state_dir / "auth.db", MIGRATIONS)
        self._clients = Clients(self._database, clock, self.policy.redirect_hosts)
        self._grants = Grants(self._database, clock, self._record_revoked)
        self._pairing = PairingCodes(self._database, clock)
        self._tickets = Tickets(clock)
        self._fetches = documents.Allowance(clock)

    @property
    def trail(self) -> Trail:
        """Opened only when it is needed, so that a damaged one cannot hinder a revocation."""
        self._trail = self._trail or Trail(self._state_dir)
        return self._trail

    def verify(self, token: str, resource: str) -> Access | None:
        """One indexed read, fit for the event loop. No cache, so a revocation holds at once."""
        rows = self._reader.rows(
            """SELECT clients.id, clients.name, tokens.scope, clients.redirect_uris FROM tokens
            JOIN grants ON grants.id = grant_id JOIN clients ON clients.id = client_id
            WHERE hash = ? AND kind = 'access' AND expires_at > ? AND resource = ?""",
            digest(token),
            self._clock(),
            resource,
        )
        for client_id, name, scope, redirect_uris in rows:
            if not self._clients.permits(redirect_uris.split()):
                break
            return Access(client_id=client_id, client_name=name, scopes=scoping.permissions(scope))
        if token:  # A client's first request has none, and learns from the refusal how to ask.
            self.trail.strangers.refused(Attempt.ACCESS_TOKEN)
        return None

    # For the owner

    def new_pairing(self) -> Pairing:
        with self._database.transaction(), acting(BY_OWNER):
            self.trail.record(Kind.PAIRING, details={"made": "a new code"})
            return self._pairing.replace()

    def mint(self, order: Order, addresses: Addresses) -> Minted:
        scopes, seconds, url = order.scopes(), order.seconds(), order.address(addresses).resource
        expires_at = int((self._clock() + seconds) * 1000)
        with self._database.transaction():
            terms = {"scope": " ".join(scopes), "address": url, "expiresAt": expires_at}
            self.trail.record_first(Kind.GRANT, client=MINTED, details=terms)
            self._clients.save(MINTED)
            self._clients.keep(MINTED)
            token = self._grants.issue_directly(MINTED, url, " ".join(scopes), seconds)
        return Minted(access_token=token, scopes=scopes, mcp_url=url, expires_at=expires_at)

    def revoke_all(self) -> None:
        with self._database.transaction():
            self._clients.remove_all()
            self._pairing.cancel()
        with suppress(HitchError), acting(BY_OWNER):
            self.trail.record(Kind.REVOCATION, details={"why": "the owner ended every grant"})
            self.trail.flush()

    def paired(self) -> list[roster.Paired]:
        return roster.paired(self._database, self._clock())

    def revoke_client(self, client_id: str) -> Client:
        with self._database.transaction():
            if (client := self._clients.find(client_id)) is None:
                raise HitchError(Code.NOT_FOUND, "No client has that id.", "See `hitch clients`.")
            self._clients.remove(client)
        return client

    def summary(self) -> Summary:
        return Summary(
            clients=self._clients.count_paired(),
            grants=self._grants.count_live(),
            pairing_active=self._pairing.is_live(),
        )

    def connected(self) -> dict[str, str]:
        """The names, by id, of the clients that have a live token."""
        rows = self._database.rows(
            """SELECT DISTINCT clients.id, clients.name FROM tokens
            JOIN grants ON grants.id = grant_id JOIN clients ON clients.id = client_id
            WHERE expires_at > ?""",
            self._clock(),
        )
        return {row["id"]: row["name"] for row in rows}

    def close(self) -> None:
        if self._trail:
            self._trail.close()
        self._reader.close()
        self._database.close()

    # For anyone who can reach the bridge. A refusal is an `OAuth2Error` or a `Reply`.

    def register(self, untrusted_json: bytes) -> Client:
        with self._database.transaction():
            return self._clients.register(untrusted_json)

    def permit_fetch(self, client_id: str) -> bool:
        """Whether the client's document is to be fetched before `ask`. No later step needs it."""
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

    def ask(self, address: Address, parameters: Mapping[str, str]) -> Question | Reply:
        """Check an authorization request. Nothing is stored."""
        return self._authorize(address, parameters, pairing_code=None)

    def answer(self, address: Address, request_id: str, pairing_code: str) -> Question | Reply:
        """With the right code, the redirect that carries a grant; else the question again."""
        parameters = self._tickets.open(request_id)
        if parameters is None:
            raise InvalidRequestError("This page has expired.")
        with self._database.transaction():
            return self._authorize(address, parameters, pairing_code)

    def exchange(self, address: Address, parameters: Mapping[str, str]) -> Reply:
        """Authlib returns its refusals, so a revocation that comes with one is committed."""
        request = Request("POST", address, parameters)
        with self._database.transaction():
            reply = self._server(address).create_token_response(request)
        if reply.status_code == 200:
            issued = {"for": parameters["grant_type"]}
            self.trail.record(Kind.TOKEN, client=request.client, details=issued)
        else:
            self.trail.strangers.refused(Attempt.CODE_OR_REFRESH_TOKEN)
        return reply

    def revoke(self, token: str) -> None:
        with self._database.transaction():
            self._grants.revoke(token)

    def _authorize(
        self, address: Address, parameters: Mapping[str, str], pairing_code: str | None
    ) -> Question | Reply:
        server, request = self._server(address), Request("GET", address, parameters)
        try:
            flow = server.get_consent_grant(request)
        except OAuth2Error as error:
            if error.redirect_uri is None:
                raise
            return server.handle_error_response(request, error)
        verdict = None if pairing_code is None else self._pairing.attempt(pairing_code)
        if verdict is Verdict.RIGHT:
            terms = {"scope": request.scope, "address": address.resource}
            self._record_grant(request.client, terms | {"redirect": flow.redirect_uri})
            return server.create_authorization_response(request, grant_user=OWNER, grant=flow)
        if verdict:
            self.trail.strangers.refused(Attempt.PAIRING_CODE)
        assert flow.redirect_uri
        assert request.scope
        return Question(
            request_id=self._tickets.seal(parameters),
            client_name=request.client.name,
            redirect_uri=flow.redirect_uri,
            scope=request.scope,
            verdict=verdict,
            publisher=documents.publisher(request.client.id),
        )

    def _record_grant(self, client: Client, terms: Mapping[str, object]) -> None:
        try:
            self.trail.record_first(Kind.GRANT, client=client, details=terms)
        except HitchError as error:
            raise UnrecordedError() from error

    def _record_revoked(self, client_id: str, why: str) -> None:
        self.trail.record(
            Kind.REVOCATION, client=self._clients.find(client_id), details={"why": why}
        )

    def _server(self, address: Address) -> Server:
        return Server(address, self._clients, self._grants)
