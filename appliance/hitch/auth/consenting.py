"""The authorization request: the question that is put to the owner, and the owner's answer."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from authlib.oauth2 import OAuth2Error
from authlib.oauth2.rfc6749 import AccessDeniedError, InvalidRequestError

from hitch.audit.entries import Kind
from hitch.audit.strangers import Attempt
from hitch.audit.trail import Trail
from hitch.auth import documents, scoping
from hitch.auth.addresses import Address
from hitch.auth.clients import Client, Clients
from hitch.auth.credentials import digest
from hitch.auth.grants import Grants, new_grant_id
from hitch.auth.pairing import PairingCodes, Verdict
from hitch.auth.protocol import OWNER, CodeFlow, Reply, Request, Server
from hitch.auth.refusals import AlreadyConnectedError, UnrecordedError
from hitch.auth.schema import Clock
from hitch.auth.sharing import Shares
from hitch.auth.tickets import Tickets
from hitch.database import Database
from hitch.errors import HitchError
from hitch.scopes import Scope

# For this long, a form that is sent again gets the same redirect.
REPEAT_SECONDS = 30


@dataclass(frozen=True)
class Question:
    """A valid authorization request, to be put to the owner."""

    request_id: str
    client_name: str
    redirect_uri: str
    scope: str
    is_pairing: bool  # a pairing code is live
    tries_left: int | None  # of that code, if it has a limit
    verdict: Verdict | None = None  # on the pairing code that was just tried
    publisher: str | None = None  # the host of the client's metadata document, if it has one


@dataclass(frozen=True)
class Choice:
    """What the owner allows. The grant gets no scope that the client did not ask for."""

    workspace_ids: frozenset[str]
    scopes: frozenset[Scope]


@dataclass(frozen=True)
class _Accepted:
    form_digest: str
    grant_id: str
    redirect: Reply
    at: float


class Consents:
    """Runs on one thread. A request with no redirect that can be trusted raises `OAuth2Error`."""

    def __init__(
        self,
        database: Database,
        clock: Clock,
        clients: Clients,
        grants: Grants,
        trail: Callable[[], Trail],
    ) -> None:
        self._database = database
        self._clock = clock
        self._clients = clients
        self._grants = grants
        self._trail = trail
        self._pairing = PairingCodes(database, clock)
        self._tickets = Tickets(clock)
        self._accepted: _Accepted | None = None

    def ask(self, address: Address, parameters: Mapping[str, str]) -> Question | Reply:
        """Checks an authorization request. Nothing is stored."""
        flow = self._validate(address, parameters)
        return flow if isinstance(flow, Reply) else self._question(flow)

    def ask_again(self, address: Address, request_id: str) -> Question | Reply:
        return self.ask(address, self._open(request_id))

    def decline(self, address: Address, request_id: str) -> Reply:
        """Returns the redirect with `access_denied`. Anyone may, so the pairing code stays live."""
        flow = self._validate(address, self._open(request_id))
        if isinstance(flow, Reply):
            return flow
        error = AccessDeniedError(description="The owner declined.")
        return flow.server.create_authorization_response(flow.request, grant=flow, error=error)

    def answer(
        self, address: Address, request_id: str, pairing_code: str, choice: Choice
    ) -> Question | Reply:
        """Returns the redirect that carries a grant if the code is right, else the question."""
        parameters = self._open(request_id)
        form_digest = digest(ascii((address.issuer, request_id, pairing_code)))
        with self._database.transaction():
            if redirect := self._repeat(form_digest):
                return redirect
            flow = self._validate(address, parameters)
            if isinstance(flow, Reply):
                return flow
            verdict = self._pairing.attempt(pairing_code)
            if verdict is not Verdict.RIGHT:
                self._trail().strangers.refused(Attempt.PAIRING_CODE)
                return self._question(flow, verdict)
            grant_id = new_grant_id()
            redirect = self._grant(flow, grant_id, choice)
        self._accepted = _Accepted(form_digest, grant_id, redirect, self._clock())
        return redirect

    def _repeat(self, form_digest: str) -> Reply | None:
        """A double click sends the form twice, and the browser drops the first redirect."""
        last = self._accepted
        if not last or last.form_digest != form_digest or self._clock() > last.at + REPEAT_SECONDS:
            return None
        if not self._grants.repeat_code(last.grant_id):
            raise AlreadyConnectedError()
        return last.redirect

    def _grant(self, flow: CodeFlow, grant_id: str, choice: Choice) -> Reply:
        request = flow.request
        assert request.scope
        declined = scoping.permissions(request.scope) - choice.scopes
        terms = {
            "scope": scoping.without(request.scope, declined),
            "address": flow.server.address.resource,
            "redirect": flow.redirect_uri,
            "workspaces": sorted(choice.workspace_ids),
        }
        self._record(request.client, grant_id, terms)
        flow.grant_id, flow.declined = grant_id, declined
        redirect = flow.server.create_authorization_response(request, grant_user=OWNER, grant=flow)
        Shares(self._database).add(grant_id, choice.workspace_ids)
        return redirect

    def _record(self, client: Client, grant_id: str, terms: Mapping[str, object]) -> None:
        try:
            self._trail().record_first(Kind.GRANT, client=client, grant_id=grant_id, details=terms)
        except HitchError as error:
            raise UnrecordedError() from error

    def _open(self, request_id: str) -> Mapping[str, str]:
        parameters = self._tickets.open(request_id)
        if parameters is None:
            raise InvalidRequestError("This page has expired.")
        return parameters

    def _validate(self, address: Address, parameters: Mapping[str, str]) -> CodeFlow | Reply:
        server = Server(address, self._clients, self._grants)
        request = Request("GET", address, parameters)
        try:
            flow = server.get_consent_grant(request)
        except OAuth2Error as error:
            if error.redirect_uri is None:
                raise
            return server.handle_error_response(request, error)
        assert isinstance(flow, CodeFlow)
        return flow

    def _question(self, flow: CodeFlow, verdict: Verdict | None = None) -> Question:
        request = flow.request
        assert flow.redirect_uri
        assert request.scope
        return Question(
            request_id=self._tickets.seal(request.form),
            client_name=request.client.name,
            redirect_uri=flow.redirect_uri,
            scope=request.scope,
            is_pairing=self._pairing.is_live(),
            tries_left=self._pairing.tries_left(),
            verdict=verdict,
            publisher=documents.publisher(request.client.id),
        )
