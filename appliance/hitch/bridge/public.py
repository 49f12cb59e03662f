"""MERGED: write one docstring for this file.

Keeps web pages away from a listener, whether by DNS rebinding or by a cross-site request.

The listener that ChatGPT reaches: MCP and OAuth, and nothing of the owner's.
"""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial

from fastapi import FastAPI
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from starlette.datastructures import Headers
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from hitch import __version__
from hitch.bridge.connection import LastSeenStore, RecordLastSeen
from hitch.bridge.mcp import Context, create_mcp_server
from hitch.bridge.oauth import endpoints
from hitch.bridge.oauth.addresses import BridgeAddresses
from hitch.bridge.oauth.authority import Authority, TokenAccess
from hitch.bridge.oauth.consent_page import ConsentOffer, OfferedWorkspace
from hitch.common import callers
from hitch.common.loopback import error_response
from hitch.policy.settings import Settings
from hitch.tools.framework.tool import Caller, Services

# ChatGPT calls from its servers, and may name its site as it does. No CORS header is ever sent,
# so the site's pages can read nothing; the consent form and the owner's routes stay closed to it.
CHATGPT = "https://chatgpt.com"
CLIENT_PATHS = ("/mcp", "/oauth/register", "/oauth/token", "/oauth/revoke")


class HostCheck:
    def __init__(self, app: ASGIApp, addresses: BridgeAddresses) -> None:
        self._app = app
        self._addresses = addresses

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refused = None if scope["type"] == "lifespan" else self._refusal(scope)
        await (refused or self._app)(scope, receive, send)

    def _refusal(self, scope: Scope) -> Response | None:
        headers = Headers(scope=scope)
        address = self._addresses.find(headers.get("host", ""))
        if address is None:
            return error_response(421, "unknown_host", "Use the address that `hitch status` shows.")
        origin = headers.get("origin")
        if origin in (None, address.issuer) or (origin == CHATGPT and _is_for_clients(scope)):
            return None
        return error_response(403, "foreign_origin", "Pages of other sites may not call hitch.")


def _is_for_clients(scope: Scope) -> bool:
    path: str = scope["path"]
    return path in CLIENT_PATHS or path.startswith("/.well-known/")


MAX_BODY_BYTES = 8 * 1024 * 1024


def create_public_app(
    services: Services,
    authority: Authority,
    addresses: BridgeAddresses,
    arrivals: LastSeenStore,
    settings: Settings,
) -> ASGIApp:
    # Not by the request's `Host`: a proxy may rewrite that to loopback, or let a stranger do so.
    is_public = settings.public_url is not None or settings.tunnel is not None
    authority.on_grant_ended = services.commands.stop_jobs_of
    transport = StreamableHTTPSessionManager(
        create_mcp_server(services, partial(_identify_caller, authority)),
        json_response=True,
        stateless=True,
        max_request_body_size=MAX_BODY_BYTES,
    )

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        async with transport.run():
            yield

    def offer() -> ConsentOffer:
        workspaces = tuple(
            OfferedWorkspace(each.id, each.name, each.root.path, each.tier)
            for each in services.workspaces
        )
        return ConsentOffer(
            workspaces,
            settings.policy.toolsets,
            is_public=is_public,
            has_commands=not services.commands.has_no_sandbox,
            has_dispatch=settings.dispatch,
        )

    app = FastAPI(lifespan=lifespan, openapi_url=None, redirect_slashes=False)
    endpoint = RecordLastSeen(transport.asgi_app, arrivals, addresses)
    app.router.routes.append(
        Route("/mcp", endpoints.require_bearer(endpoint, authority, addresses))
    )
    app.include_router(endpoints.oauth_routes(authority, addresses, offer))

    @app.get("/health")
    async def health() -> dict[str, str]:
        return {"service": "hitch-bridge", "version": __version__, "status": "ok"}

    return HostCheck(app, addresses)


def _identify_caller(authority: Authority, context: Context) -> Caller:
    assert context.request is not None
    access: TokenAccess = context.request.scope["hitch.access"]
    mark = context.request.headers.get(callers.RELAY_HEADER)
    return Caller(
        callers.make_caller_id(
            access.grant_id, context.request.headers.get(callers.RELAY_CLIENT_HEADER)
        ),
        callers.narrow_scopes(access.scopes, mark),
        is_remote=True,
        is_relayed=mark is not None,
        name=access.client_name,
        client_id=access.client_id,
        is_migrated=access.is_migrated,
        workspaces=access.workspace_ids,
        still_covers=partial(authority.covers, access.grant_id),
    )
