"""The authorization request: asks for the owner's consent, and turns their answer into a grant.

The pairing code proves that the person at the consent page is the one at the terminal.
"""

import base64
import hmac
import re
import secrets
import textwrap
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from enum import Enum, auto
from urllib.parse import parse_qsl, urlencode

from authlib.oauth2 import OAuth2Error
from authlib.oauth2.rfc6749 import AccessDeniedError, InvalidRequestError

from hitch.audit.log import AuditLog, Credential
from hitch.audit.records import AuditKind
from hitch.bridge.oauth import client_documents, scoping
from hitch.bridge.oauth.addresses import BridgeAddress
from hitch.bridge.oauth.clients import ClientStore
from hitch.bridge.oauth.errors import AlreadyConnectedError, AuditUnavailableError
from hitch.bridge.oauth.grants import GrantStore, new_grant_id
from hitch.bridge.oauth.protocol import (
    RESOURCE_OWNER,
    CodeFlow,
    OAuthRequest,
    OAuthResponse,
    OAuthServer,
)
from hitch.common.callers import Scope
from hitch.common.credentials import Clock, hash_secret
from hitch.common.database import Database
from hitch.common.errors import HitchError
from hitch.common.values import Value

# Without the characters that people confuse: I, L, O, 0 and 1.
ALPHABET = "ABCDEFGHJKMNPQRSTUVWXYZ23456789"
PAIRING_LIFETIME = 5 * 60
CODE_LENGTH = 8
MAX_TRIES = 5

# An attacker could use up every code with wrong tries, and so keep the owner from pairing. After
# this many in a row, the next code has 79 bits, so it needs no limit on tries.
MAX_EXHAUSTED_CODES = 3
LONG_CODE_LENGTH = 16

# A consent page can be sent for this long.
FORM_LIFETIME = 10 * 60

# For this long, a form that is sent again gets the same redirect.
REPEAT_SECONDS = 30


class PairingCode(Value):
    pairing_code: str
    expires_at: int  # epoch milliseconds


class PairingResult(Enum):
    RIGHT = auto()
    WRONG = auto()
    NO_CODE = auto()


@dataclass(frozen=True)
class ConsentPrompt:
    """A valid authorization request, to be put to the owner."""

    request_id: str
    client_name: str
    redirect_uri: str
    scope: str
    is_pairing: bool  # a pairing code is live
    tries_left: int | None  # of that code, if it has a limit
    verdict: PairingResult | None = None  # on the pairing code that was just tried
    publisher: str | None = None  # the host of the client's metadata document, if it has one


@dataclass(frozen=True)
class ConsentChoice:
    """What the owner allows. The grant gets no scope that the client did not ask for."""

    workspace_ids: frozenset[str]
    scopes: frozenset[Scope]


@dataclass(frozen=True)
class _AcceptedForm:
    form_digest: str
    grant_id: str
    redirect: OAuthResponse
    at: float


class ConsentFlow:
    """Handles the consent page's requests, on one thread.

    A request that has no trusted redirect URI raises `OAuth2Error`.
    """

    def __init__(
        self,
        database: Database,
        clock: Clock,
        clients: ClientStore,
        grants: GrantStore,
        audit: Callable[[], AuditLog],
    ) -> None:
        self._database = database
        self._clock = clock
        self._clients = clients
        self._grants = grants
        self._audit = audit
        self._pairing = PairingCodes(database, clock)
        self._signer = _RequestSigner(clock)
        self._accepted: _AcceptedForm | None = None

    def ask(
        self, address: BridgeAddress, parameters: Mapping[str, str]
    ) -> ConsentPrompt | OAuthResponse:
        """Checks an authorization request. Nothing is stored."""
        flow = self._validate(address, parameters)
        return flow if isinstance(flow, OAuthResponse) else self._build_prompt(flow)

    def ask_again(self, address: BridgeAddress, request_id: str) -> ConsentPrompt | OAuthResponse:
        return self.ask(address, self._signer.verify(request_id))

    def decline(self, address: BridgeAddress, request_id: str) -> OAuthResponse:
        """Returns the redirect with `access_denied`. Anyone can, so the pairing code stays live."""
        flow = self._validate(address, self._signer.verify(request_id))
        if isinstance(flow, OAuthResponse):
            return flow
        error = AccessDeniedError(description="The owner declined.")
        return flow.server.create_authorization_response(flow.request, grant=flow, error=error)

    def answer(
        self, address: BridgeAddress, request_id: str, pairing_code: str, choice: ConsentChoice
    ) -> ConsentPrompt | OAuthResponse:
        """Returns the redirect that carries a grant if the code is right, else the prompt again."""
        parameters = self._signer.verify(request_id)
        form_digest = hash_secret(ascii((address.issuer, request_id, pairing_code)))
        with self._database.transaction():
            if redirect := self._repeat_redirect(form_digest):
                return redirect
            flow = self._validate(address, parameters)
            if isinstance(flow, OAuthResponse):
                return flow
            verdict = self._pairing.attempt(pairing_code)
            if verdict is not PairingResult.RIGHT:
                self._audit().auth_failures.record(Credential.PAIRING_CODE)
                return self._build_prompt(flow, verdict)
            grant_id = new_grant_id()
            redirect = self._create_grant(flow, grant_id, choice)
        self._accepted = _AcceptedForm(form_digest, grant_id, redirect, self._clock())
        return redirect

    def _repeat_redirect(self, form_digest: str) -> OAuthResponse | None:
        """Returns the last redirect if the same form is sent again.

        A double click sends the form twice, and the browser drops the first redirect.
        """
        last = self._accepted
        if not last or last.form_digest != form_digest or self._clock() > last.at + REPEAT_SECONDS:
            return None
        if not self._grants.repeat_code(last.grant_id):
            raise AlreadyConnectedError()
        return last.redirect

    def _create_grant(self, flow: CodeFlow, grant_id: str, choice: ConsentChoice) -> OAuthResponse:
        request = flow.request
        assert request.scope
        declined = scoping.parse_scopes(request.scope) - choice.scopes
        details = {
            "scope": scoping.remove_scopes(request.scope, declined),
            "address": flow.server.address.resource,
            "redirect": flow.redirect_uri,
            "workspaces": sorted(choice.workspace_ids),
        }
        try:
            self._audit().record_first(
                AuditKind.GRANT, client=request.client, grant_id=grant_id, details=details
            )
        except HitchError as error:
            raise AuditUnavailableError() from error
        flow.grant_id, flow.declined = grant_id, declined
        redirect = flow.server.create_authorization_response(
            request, grant_user=RESOURCE_OWNER, grant=flow
        )
        self._grants.share(grant_id, choice.workspace_ids)
        return redirect

    def _validate(
        self, address: BridgeAddress, parameters: Mapping[str, str]
    ) -> CodeFlow | OAuthResponse:
        server = OAuthServer(address, self._clients, self._grants)
        request = OAuthRequest("GET", address, parameters)
        try:
            flow = server.get_consent_grant(request)
        except OAuth2Error as error:
            if error.redirect_uri is None:
                raise
            return server.handle_error_response(request, error)
        assert isinstance(flow, CodeFlow)
        return flow

    def _build_prompt(self, flow: CodeFlow, verdict: PairingResult | None = None) -> ConsentPrompt:
        request = flow.request
        assert flow.redirect_uri
        assert request.scope
        return ConsentPrompt(
            request_id=self._signer.sign(request.form),
            client_name=request.client.name,
            redirect_uri=flow.redirect_uri,
            scope=request.scope,
            is_pairing=self._pairing.is_live(),
            tries_left=self._pairing.tries_left(),
            verdict=verdict,
            publisher=client_documents.document_host(request.client.id),
        )


class PairingCodes:
    """At most one code is live, and it works once."""

    def __init__(self, database: Database, clock: Clock) -> None:
        self._database = database
        self._clock = clock

    def replace(self) -> PairingCode:
        exhausted = self._count_exhausted()
        is_long = exhausted >= MAX_EXHAUSTED_CODES
        length, tries = (LONG_CODE_LENGTH, None) if is_long else (CODE_LENGTH, MAX_TRIES)
        code = "".join(secrets.choice(ALPHABET) for _ in range(length))
        expires_at = self._clock() + PAIRING_LIFETIME
        self._database.rows(
            "REPLACE INTO pairing VALUES (1, ?, ?, ?, ?)",
            hash_secret(code),
            expires_at,
            tries,
            exhausted,
        )
        return PairingCode(
            pairing_code="-".join(textwrap.wrap(code, 4)), expires_at=int(expires_at * 1000)
        )

    def attempt(self, typed: str) -> PairingResult:
        expected = self._live_hash()
        if expected is None:
            return PairingResult.NO_CODE
        if hmac.compare_digest(expected, hash_secret(re.sub(r"[\W_]", "", typed.upper()))):
            self.cancel()
            return PairingResult.RIGHT
        self._database.rows("UPDATE pairing SET tries_left = tries_left - 1 WHERE tries_left > 0")
        return PairingResult.WRONG if self.is_live() else PairingResult.NO_CODE

    def cancel(self) -> None:
        self._database.rows("DELETE FROM pairing")

    def is_live(self) -> bool:
        return self._live_hash() is not None

    def tries_left(self) -> int | None:
        """Returns None if there is no code, or if it has no limit."""
        rows = self._database.rows("SELECT tries_left FROM pairing")
        return rows[0]["tries_left"] if rows else None

    def _live_hash(self) -> str | None:
        rows = self._database.rows(
            "SELECT code_hash FROM pairing WHERE expires_at > ? AND tries_left IS NOT 0",
            self._clock(),
        )
        return rows[0]["code_hash"] if rows else None

    def _count_exhausted(self) -> int:
        rows = self._database.rows("SELECT spoiled_before + (tries_left IS 0) FROM pairing")
        return rows[0][0] if rows else 0


class _RequestSigner:
    """Signs a whole request into the form's `request_id`, so that a visitor costs no memory.

    The key lives in memory. After a restart, an open page only has to be loaded again.
    """

    def __init__(self, clock: Clock) -> None:
        self._key = secrets.token_bytes(32)
        self._clock = clock

    def sign(self, parameters: Mapping[str, str]) -> str:
        content = base64.urlsafe_b64encode(urlencode(parameters).encode()).decode()
        # The nonce tells a page that is sent twice from two pages for the same request.
        signed = f"{int(self._clock()) + FORM_LIFETIME}.{secrets.token_hex(8)}.{content}"
        return f"{signed}.{self._signature(signed)}"

    def verify(self, request_id: str) -> dict[str, str]:
        """Returns the signed parameters, or raises if the signature is wrong or too old."""
        signed, _, signature = request_id.rpartition(".")
        is_signed = hmac.compare_digest(signature.encode(), self._signature(signed).encode())
        if not is_signed or int(signed.partition(".")[0]) <= self._clock():
            raise InvalidRequestError("This page has expired.")
        content = signed.rpartition(".")[2]
        return dict(parse_qsl(base64.urlsafe_b64decode(content).decode()))

    def _signature(self, text: str) -> str:
        return hmac.digest(self._key, text.encode(), "sha256").hex()
