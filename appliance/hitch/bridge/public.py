"""The listener that ChatGPT reaches: MCP and OAuth, and nothing of the owner's."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fastapi import FastAPI
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager
from starlette.routing import Route
from starlette.types import ASGIApp

from hitch import __version__
from hitch.auth.addresses import Addresses
from hitch.auth.authority import Authority
from hitch.bridge import oauth
from hitch.bridge.hosts import HostCheck
from hitch.bridge.mcp import Context, mcp_server
from hitch.tools.tool import Caller, Services

MAX_BODY_BYTES = 8 * 1024 * 1024


def public_app(services: Services, authority: Authority, addresses: Addresses) -> ASGIApp:
    transport = StreamableHTTPSessionManager(
        mcp_server(services, _caller),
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
            tuple(oauth.OfferedWorkspace(w.name, w.root.path, w.tier) for w in services.workspaces)
        )

    app = FastAPI(lifespan=lifespan, openapi_url=None, redirect_slashes=False)
    app.router.routes.append(Route("/mcp", oauth.protect(transport.asgi_app, authority, addresses)))
    app.include_router(oauth.routes(authority, addresses, offer))

    @app.get("/health")
    async def health() -> dict[str, str]:
        return {"service": "hitch-bridge", "version": __version__, "status": "ok"}

    return HostCheck(app, addresses)


def _caller(context: Context) -> Caller:
    assert context.request is not None
    access = context.request.scope["hitch.access"]
    return Caller(access.client_id, access.scopes, is_remote=True)
