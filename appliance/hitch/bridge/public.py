"""The listener that ChatGPT reaches: MCP and OAuth, and nothing of the owner's."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial

from fastapi import FastAPI
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from starlette.routing import Route
from starlette.types import ASGIApp

from hitch import __version__, relaying
from hitch.auth.addresses import Addresses
from hitch.auth.authority import Authority
from hitch.bridge import oauth
from hitch.bridge.arrivals import Arrivals, NoteArrival
from hitch.bridge.hosts import HostCheck
from hitch.bridge.mcp import Context, mcp_server
from hitch.settings import Settings
from hitch.tools.tool import Caller, Services

MAX_BODY_BYTES = 8 * 1024 * 1024


def public_app(
    services: Services,
    authority: Authority,
    addresses: Addresses,
    arrivals: Arrivals,
    settings: Settings,
) -> ASGIApp:
    # Not by the request's `Host`: a proxy may rewrite that to loopback, or let a stranger do so.
    shows_paths = settings.public_url is None and settings.tunnel is None
    transport = StreamableHTTPSessionManager(
        mcp_server(services, partial(_caller, authority)),
        json_response=True,
        stateless=True,
        max_request_body_size=MAX_BODY_BYTES,
    )

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        async with transport.run():
            yield

    def offer() -> oauth.Offer:
        return oauth.Offer(
            tuple(
                oauth.OfferedWorkspace(w.name, w.root.path if shows_paths else None, w.tier)
                for w in services.workspaces
            ),
            settings.policy.toolsets,
        )

    app = FastAPI(lifespan=lifespan, openapi_url=None, redirect_slashes=False)
    endpoint = NoteArrival(transport.asgi_app, arrivals, addresses)
    app.router.routes.append(Route("/mcp", oauth.protect(endpoint, authority, addresses)))
    app.include_router(oauth.routes(authority, addresses, offer))

    @app.get("/health")
    async def health() -> dict[str, str]:
        return {"service": "hitch-bridge", "version": __version__, "status": "ok"}

    return HostCheck(app, addresses)


def _caller(authority: Authority, context: Context) -> Caller:
    assert context.request is not None
    access = context.request.scope["hitch.access"]
    mark = context.request.headers.get(relaying.HEADER)
    return Caller(
        access.client_id,
        relaying.narrowed(access.scopes, mark),
        is_remote=True,
        is_relayed=mark is not None,
        name=access.client_name,
        is_connected=lambda: access.client_id in authority.connected(),
        still_covers=lambda _: access.client_id in authority.connected(),
    )
