"""The application that clients reach: MCP, OAuth and a health check. It has no admin route."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fastapi import FastAPI
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from starlette.datastructures import Headers
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from hitch import __version__
from hitch.bridge.connection import LastSeenStore, RecordLastSeen
from hitch.bridge.handshakes import CountHandshakes, HandshakeCounts
from hitch.bridge.mcp import create_mcp_server
from hitch.bridge.oauth.addresses import BridgeAddresses
from hitch.bridge.oauth.authority import Authority
from hitch.bridge.oauth.consent_page import ConsentOffer, OfferedWorkspace
from hitch.bridge.oauth.endpoints import BearerCheck, oauth_routes
from hitch.common.loopback import error_response
from hitch.tools.framework.tool import Services

# ChatGPT's servers may send this `Origin`, so the client paths accept it. No CORS header is ever
# sent, so the site's pages can read nothing. The consent form and the admin API refuse it.
CHATGPT = "https://chatgpt.com"
CLIENT_PATHS = ("/mcp", "/oauth/register", "/oauth/token", "/oauth/revoke")

MAX_BODY_BYTES = 8 * 1024 * 1024


def create_public_app(
    services: Services, authority: Authority, addresses: BridgeAddresses, last_seen: LastSeenStore
) -> ASGIApp:
    settings = services.settings
    # The settings decide this, not `Host`: a proxy may rewrite that to loopback, or let anyone.
    is_public = settings.public_url is not None or settings.tunnel is not None
    authority.on_grant_ended = services.commands.stop_jobs_of
    transport = StreamableHTTPSessionManager(
        create_mcp_server(services, authority),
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
            has_commands=not services.commands.isolation.has_no_sandbox,
            has_dispatch=settings.dispatch,
        )

    app = FastAPI(lifespan=lifespan, openapi_url=None, redirect_slashes=False)
    endpoint = RecordLastSeen(transport.asgi_app, last_seen, addresses)
    app.router.routes.append(Route("/mcp", BearerCheck(endpoint, authority, addresses)))
    app.include_router(oauth_routes(authority, addresses, offer))

    @app.get("/health")
    async def health() -> dict[str, str]:
        return {"service": "hitch-bridge", "version": __version__, "status": "ok"}

    counts = services.toolset_state.shared(HandshakeCounts)
    return CountHandshakes(HostCheck(app, addresses), counts, addresses)


class HostCheck:
    """Refuses an unknown `Host` (DNS rebinding) and a foreign `Origin` (a cross-site request)."""

    def __init__(self, app: ASGIApp, addresses: BridgeAddresses) -> None:
        self._app = app
        self._addresses = addresses

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        error = None if scope["type"] == "lifespan" else self._check(scope)
        await (error or self._app)(scope, receive, send)

    def _check(self, scope: Scope) -> Response | None:
        headers = Headers(scope=scope)
        address = self._addresses.find(headers.get("host", ""))
        if address is None:
            return error_response(421, "unknown_host", "Use the address that `hitch status` shows.")
        origin = headers.get("origin")
        if origin in (None, address.issuer) or (origin == CHATGPT and _is_client_path(scope)):
            return None
        return error_response(403, "foreign_origin", "Pages of other sites may not call hitch.")


def _is_client_path(scope: Scope) -> bool:
    path: str = scope["path"]
    return path in CLIENT_PATHS or path.startswith("/.well-known/")
