"""MERGED: write one docstring for this file.

The documents from which a client learns how to connect.

Reads what strangers send to the OAuth endpoints, within fixed bounds.

The OAuth endpoints, and the bearer check in front of the MCP endpoint.
"""

import asyncio
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar, TypeVarTuple
from urllib.parse import parse_qsl

from authlib.oauth2 import OAuth2Error
from authlib.oauth2.rfc6749 import InvalidRequestError
from fastapi import APIRouter, HTTPException, Request
from fastapi.responses import JSONResponse, Response
from pydantic import TypeAdapter, ValidationError
from starlette.requests import ClientDisconnect, HTTPConnection
from starlette.types import ASGIApp, Receive, Scope, Send

from hitch.bridge.oauth import consent_page, scoping
from hitch.bridge.oauth.addresses import BridgeAddress, BridgeAddresses
from hitch.bridge.oauth.authority import Authority
from hitch.bridge.oauth.client_documents import fetch_document
from hitch.bridge.oauth.clients import GRANT_TYPES, OAuthClient
from hitch.bridge.oauth.consent import ConsentPrompt
from hitch.bridge.oauth.consent_page import ConsentOffer
from hitch.bridge.oauth.protocol import OAuthResponse
from hitch.common.callers import Scope as callers_Scope
from hitch.policy.schema import OAuthPolicy


def resource_metadata(address: BridgeAddress) -> dict[str, object]:
    """RFC 9728."""
    return {
        "resource": address.resource,
        "resource_name": "hitch",
        "authorization_servers": [address.issuer],
        "scopes_supported": list(callers_Scope),
        "bearer_methods_supported": ["header"],
    }


def server_metadata(address: BridgeAddress, policy: OAuthPolicy) -> dict[str, object]:
    """RFC 8414."""
    return {
        "issuer": address.issuer,
        "registration_endpoint": f"{address.issuer}/oauth/register",
        "authorization_endpoint": f"{address.issuer}/oauth/authorize",
        "token_endpoint": f"{address.issuer}/oauth/token",
        "revocation_endpoint": f"{address.issuer}/oauth/revoke",
        "scopes_supported": scoping.SUPPORTED,
        "response_types_supported": ["code"],
        "response_modes_supported": ["query"],
        "grant_types_supported": GRANT_TYPES,
        "code_challenge_methods_supported": ["S256"],
        # Were `private_key_jwt` listed too, ChatGPT would choose it.
        "token_endpoint_auth_methods_supported": ["none"],
        "revocation_endpoint_auth_methods_supported": ["none"],
        "authorization_response_iss_parameter_supported": True,
    } | ({"client_id_metadata_document_supported": True} if policy.metadata_hosts else {})


def client_metadata(client: OAuthClient) -> dict[str, object]:
    """RFC 7591."""
    return {
        "client_id": client.id,
        "client_name": client.name,
        "redirect_uris": client.redirect_uris,
        "response_types": ["code"],
        "grant_types": GRANT_TYPES,
        "token_endpoint_auth_method": "none",
    }


def bearer_challenge(address: BridgeAddress, description: str) -> str:
    """RFC 6750: the `WWW-Authenticate` header that leads a client to the documents above."""
    return (
        f'Bearer realm="c2c", error="invalid_token", error_description="{description}", '
        f'resource_metadata="{address.resource_metadata}", scope="{" ".join(callers_Scope)}"'
    )


QUERY_BYTES = 4 * 1024
# Room for the largest query, once it is escaped and sealed into the consent form.
BODY_BYTES = 20 * 1024
BODY_SECONDS = 10

JSON_OBJECT = TypeAdapter(dict[str, str | None])


async def _read_body(request: Request) -> bytes:
    body = bytearray()
    try:
        async with asyncio.timeout(BODY_SECONDS):
            async for chunk in request.stream():
                body += chunk
                if len(body) > BODY_BYTES:
                    raise InvalidRequestError(f"Send {BODY_BYTES} bytes at most.", status_code=413)
    except (TimeoutError, ClientDisconnect):
        raise InvalidRequestError("The body did not arrive.", status_code=408) from None
    return bytes(body)


async def _parse_body(request: Request) -> dict[str, str]:
    body = await _read_body(request)
    is_json = request.headers.get("content-type", "").lower().startswith("application/json")
    return _parse_json(body) if is_json else _parse_form(body)


def _parse_query(request: Request) -> dict[str, str]:
    query: bytes = request.scope["query_string"]
    if len(query) > QUERY_BYTES:
        raise InvalidRequestError(f"The query is over {QUERY_BYTES} bytes.", status_code=414)
    return _parse_form(query)


def _parse_form(encoded: bytes) -> dict[str, str]:
    """As RFC 6749 has it: an empty parameter is an absent one, and none may be repeated."""
    try:
        pairs = parse_qsl(encoded.decode(), errors="strict")
    except UnicodeDecodeError:
        raise InvalidRequestError("The parameters are not UTF-8.") from None
    parameters = dict(pairs)
    if len(parameters) < len(pairs):
        raise InvalidRequestError("A parameter is repeated.")
    return parameters


def _parse_json(body: bytes) -> dict[str, str]:
    try:
        return {name: value for name, value in JSON_OBJECT.validate_json(body).items() if value}
    except ValidationError:
        raise InvalidRequestError("Send a JSON object whose values are strings.") from None


_Args = TypeVarTuple("_Args")
_Result = TypeVar("_Result")

NO_STORE = {"Cache-Control": "no-store"}


def oauth_routes(
    authority: Authority, addresses: BridgeAddresses, offer: Callable[[], ConsentOffer]
) -> APIRouter:
    """`offer` is called off the event loop, each time that the consent page is shown."""
    endpoints = _OAuthEndpoints(authority, addresses, offer)
    router = APIRouter(include_in_schema=False)
    for suffix in ("", "/mcp"):
        router.get(f"/.well-known/oauth-protected-resource{suffix}")(endpoints.describe_resource)
        router.get(f"/.well-known/oauth-authorization-server{suffix}")(endpoints.describe_server)
    router.get("/.well-known/openid-configuration")(endpoints.describe_server)
    router.post("/oauth/register")(endpoints.register)
    router.get("/oauth/authorize")(endpoints.ask)
    router.post("/oauth/authorize")(endpoints.answer)
    router.post("/oauth/token")(endpoints.token)
    router.post("/oauth/revoke")(endpoints.revoke)
    return router


def require_bearer(app: ASGIApp, authority: Authority, addresses: BridgeAddresses) -> ASGIApp:
    """`app` is reached only with a valid token, and finds its `Access` in `hitch.access`."""
    return BearerCheck(app, authority, addresses)


class BearerCheck:
    """A class, because Starlette's `Route` would take a plain function for a request handler."""

    def __init__(self, app: ASGIApp, authority: Authority, addresses: BridgeAddresses) -> None:
        self._app = app
        self._authority = authority
        self._addresses = addresses

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        connection = HTTPConnection(scope)
        address = _find_address(connection, self._addresses)
        access = self._authority.verify(_bearer_token(connection), address.resource)
        if access is None:
            await _unauthorized(address)(scope, receive, send)
        else:
            scope["hitch.access"] = access
            await self._app(scope, receive, send)


class _OAuthEndpoints:
    def __init__(
        self, authority: Authority, addresses: BridgeAddresses, offer: Callable[[], ConsentOffer]
    ) -> None:
        self._authority = authority
        self._addresses = addresses
        self._offer = offer
        # Strangers reach these endpoints. With a thread apart, they cannot occupy the tools' own.
        self._thread = ThreadPoolExecutor(max_workers=1, thread_name_prefix="oauth")

    async def describe_resource(self, request: Request) -> Response:
        return JSONResponse(resource_metadata(_find_address(request, self._addresses)))

    async def describe_server(self, request: Request) -> Response:
        address = _find_address(request, self._addresses)
        return JSONResponse(server_metadata(address, self._authority.policy))

    async def register(self, request: Request) -> Response:
        try:
            client = await self._run(self._authority.register, await _read_body(request))
        except OAuth2Error as error:
            return _to_response(OAuthResponse(*error()))
        return JSONResponse(client_metadata(client), 201, NO_STORE)

    async def ask(self, request: Request) -> Response:
        address = _find_address(request, self._addresses)
        try:
            query = _parse_query(request)
            await self._look_up(query.get("client_id", ""))
            return await self._run(self._ask, address, query)
        except OAuth2Error as error:
            return consent_page.render_error(error)

    async def answer(self, request: Request) -> Response:
        address = _find_address(request, self._addresses)
        try:
            return await self._run(self._answer, address, await _parse_body(request))
        except OAuth2Error as error:
            return consent_page.render_error(error)

    async def token(self, request: Request) -> Response:
        address = _find_address(request, self._addresses)
        try:
            form = await _parse_body(request)
        except OAuth2Error as error:
            return _to_response(OAuthResponse(*error()))
        return _to_response(await self._run(self._authority.exchange, address, form))

    async def revoke(self, request: Request) -> Response:
        """Holding a token is authority enough to end it. The answer never says if it existed."""
        try:
            form = await _parse_body(request)
        except OAuth2Error as error:
            return _to_response(OAuthResponse(*error()))
        await self._run(self._authority.revoke, form.get("token", ""))
        return JSONResponse({}, headers=NO_STORE)

    async def _look_up(self, client_id: str) -> None:
        """The wait for another host holds neither the database nor this class's one thread."""
        if await self._run(self._authority.permit_fetch, client_id):
            untrusted_json = await fetch_document(client_id, self._authority.policy)
            await self._run(self._authority.register_document, client_id, untrusted_json)

    def _ask(self, address: BridgeAddress, query: Mapping[str, str]) -> Response:
        outcome = self._authority.consents.ask(address, query)
        if isinstance(outcome, ConsentPrompt):
            return consent_page.render_consent(outcome, self._offer())
        return _to_response(outcome)

    def _answer(self, address: BridgeAddress, fields: Mapping[str, str]) -> Response:
        consents, offer = self._authority.consents, self._offer()
        form = consent_page.ConsentForm.read(fields, offer)
        if form.is_declined:
            return _to_response(consents.decline(address, form.request_id))
        if form.is_complete:
            outcome = consents.answer(address, form.request_id, form.pairing_code, form.choice)
        else:
            outcome = consents.ask_again(address, form.request_id)
        if isinstance(outcome, ConsentPrompt):
            return consent_page.render_consent(outcome, offer, form)
        return _to_response(outcome)

    async def _run(self, work: Callable[[*_Args], _Result], *arguments: *_Args) -> _Result:
        return await asyncio.wrap_future(self._thread.submit(lambda: work(*arguments)))


def _find_address(connection: HTTPConnection, addresses: BridgeAddresses) -> BridgeAddress:
    """`HostCheck` refuses an unknown host first. Nothing here depends on its being installed."""
    address = addresses.find(connection.headers.get("host", ""))
    if address is None:
        raise HTTPException(421)
    return address


def _bearer_token(connection: HTTPConnection) -> str:
    scheme, _, token = connection.headers.get("authorization", "").partition(" ")
    return token.strip() if scheme.lower() == "bearer" else ""


def _unauthorized(address: BridgeAddress) -> Response:
    description = "The access token is missing, expired, revoked or for another address."
    return JSONResponse(
        {"error": "unauthorized", "error_description": description},
        401,
        {"WWW-Authenticate": bearer_challenge(address, description)},
    )


def _to_response(reply: OAuthResponse) -> Response:
    assert reply.status_code
    headers = dict(reply.headers) | NO_STORE
    if isinstance(reply.body, dict):
        return JSONResponse(reply.body, reply.status_code, headers)
    return Response(status_code=reply.status_code, headers=headers)
