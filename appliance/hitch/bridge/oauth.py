"""The OAuth endpoints, and the bearer check in front of the MCP endpoint."""

import asyncio
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar, TypeVarTuple

from authlib.oauth2 import OAuth2Error
from fastapi import APIRouter, HTTPException, Request
from fastapi.responses import JSONResponse, Response
from starlette.requests import HTTPConnection
from starlette.types import ASGIApp, Receive, Scope, Send

from hitch.auth.addresses import Address, Addresses
from hitch.auth.authority import Authority
from hitch.auth.consenting import Question
from hitch.auth.fetching import fetch
from hitch.auth.protocol import Reply
from hitch.bridge import consent, discovery, parameters
from hitch.bridge.consent import Offer, OfferedWorkspace

__all__ = ["Offer", "OfferedWorkspace", "protect", "routes"]

Arguments = TypeVarTuple("Arguments")
Result = TypeVar("Result")

NO_STORE = {"Cache-Control": "no-store"}


def routes(authority: Authority, addresses: Addresses, offer: Callable[[], Offer]) -> APIRouter:
    """`offer` is called off the event loop, each time that the consent page is shown."""
    endpoints = Endpoints(authority, addresses, offer)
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


def protect(app: ASGIApp, authority: Authority, addresses: Addresses) -> ASGIApp:
    """`app` is reached only with a valid token, and finds its `Access` in `hitch.access`."""
    return BearerCheck(app, authority, addresses)


class BearerCheck:
    """A class, because Starlette's `Route` would take a plain function for a request handler."""

    def __init__(self, app: ASGIApp, authority: Authority, addresses: Addresses) -> None:
        self._app = app
        self._authority = authority
        self._addresses = addresses

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        connection = HTTPConnection(scope)
        address = _address(connection, self._addresses)
        access = self._authority.verify(_bearer_token(connection), address.resource)
        if access is None:
            await _unauthorized(address)(scope, receive, send)
        else:
            scope["hitch.access"] = access
            await self._app(scope, receive, send)


class Endpoints:
    def __init__(
        self, authority: Authority, addresses: Addresses, offer: Callable[[], Offer]
    ) -> None:
        self._authority = authority
        self._addresses = addresses
        self._offer = offer
        # Strangers reach these endpoints. With a thread apart, they cannot occupy the tools' own.
        self._thread = ThreadPoolExecutor(max_workers=1, thread_name_prefix="oauth")

    async def describe_resource(self, request: Request) -> Response:
        return JSONResponse(discovery.resource_metadata(_address(request, self._addresses)))

    async def describe_server(self, request: Request) -> Response:
        address = _address(request, self._addresses)
        return JSONResponse(discovery.server_metadata(address, self._authority.policy))

    async def register(self, request: Request) -> Response:
        try:
            client = await self._run(self._authority.register, await parameters.read_body(request))
        except OAuth2Error as error:
            return _send(Reply(*error()))
        return JSONResponse(discovery.client_metadata(client), 201, NO_STORE)

    async def ask(self, request: Request) -> Response:
        address = _address(request, self._addresses)
        try:
            query = parameters.from_query(request)
            await self._look_up(query.get("client_id", ""))
            return await self._run(self._ask, address, query)
        except OAuth2Error as error:
            return consent.dead_end(error)

    async def answer(self, request: Request) -> Response:
        address = _address(request, self._addresses)
        try:
            return await self._run(self._answer, address, await parameters.from_body(request))
        except OAuth2Error as error:
            return consent.dead_end(error)

    async def token(self, request: Request) -> Response:
        address = _address(request, self._addresses)
        try:
            form = await parameters.from_body(request)
        except OAuth2Error as error:
            return _send(Reply(*error()))
        return _send(await self._run(self._authority.exchange, address, form))

    async def revoke(self, request: Request) -> Response:
        """Holding a token is authority enough to end it. The answer never says if it existed."""
        try:
            form = await parameters.from_body(request)
        except OAuth2Error as error:
            return _send(Reply(*error()))
        await self._run(self._authority.revoke, form.get("token", ""))
        return JSONResponse({}, headers=NO_STORE)

    async def _look_up(self, client_id: str) -> None:
        """The wait for another host holds neither the database nor this class's one thread."""
        if await self._run(self._authority.permit_fetch, client_id):
            untrusted_json = await fetch(client_id, self._authority.policy)
            await self._run(self._authority.register_document, client_id, untrusted_json)

    def _ask(self, address: Address, query: Mapping[str, str]) -> Response:
        outcome = self._authority.consents.ask(address, query)
        if isinstance(outcome, Question):
            return consent.page(outcome, self._offer())
        return _send(outcome)

    def _answer(self, address: Address, fields: Mapping[str, str]) -> Response:
        consents, offer = self._authority.consents, self._offer()
        form = consent.Form.read(fields, offer)
        if form.is_declined:
            return _send(consents.decline(address, form.request_id))
        if form.is_complete:
            outcome = consents.answer(address, form.request_id, form.pairing_code, form.choice)
        else:
            outcome = consents.ask_again(address, form.request_id)
        if isinstance(outcome, Question):
            return consent.page(outcome, offer, form)
        return _send(outcome)

    async def _run(self, work: Callable[[*Arguments], Result], *arguments: *Arguments) -> Result:
        return await asyncio.wrap_future(self._thread.submit(lambda: work(*arguments)))


def _address(connection: HTTPConnection, addresses: Addresses) -> Address:
    """`HostCheck` refuses an unknown host first. Nothing here depends on its being installed."""
    address = addresses.find(connection.headers.get("host", ""))
    if address is None:
        raise HTTPException(421)
    return address


def _bearer_token(connection: HTTPConnection) -> str:
    scheme, _, token = connection.headers.get("authorization", "").partition(" ")
    return token.strip() if scheme.lower() == "bearer" else ""


def _unauthorized(address: Address) -> Response:
    description = "The access token is missing, expired, revoked or for another address."
    return JSONResponse(
        {"error": "unauthorized", "error_description": description},
        401,
        {"WWW-Authenticate": discovery.challenge(address, description)},
    )


def _send(reply: Reply) -> Response:
    assert reply.status_code
    headers = dict(reply.headers) | NO_STORE
    if isinstance(reply.body, dict):
        return JSONResponse(reply.body, reply.status_code, headers)
    return Response(status_code=reply.status_code, headers=headers)
