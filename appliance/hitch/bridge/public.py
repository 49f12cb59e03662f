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
from hitch.auth.authority import Access, Authority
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
    is_public = settings.public_url is not None or settings.tunnel is not None
    authority.on_grant_ended = services.commands.stop_jobs_of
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
        workspaces = tuple(
            oauth.OfferedWorkspace(each.id, each.name, each.root.path, each.tier)
            for each in services.workspaces
        )
        return oauth.Offer(
            workspaces,
            settings.policy.toolsets,
            is_public=is_public,
            has_commands=not services.commands.are_absent,
            has_dispatch=settings.dispatch,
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
    access: Access = context.request.scope["hitch.access"]
    mark = context.request.headers.get(relaying.HEADER)
    return Caller(
        relaying.caller_id(access.grant_id, context.request.headers.get(relaying.CLIENT_HEADER)),
        relaying.narrowed(access.scopes, mark),
        is_remote=True,
        is_relayed=mark is not None,
        name=access.client_name,
        client_id=access.client_id,
        is_migrated=access.is_migrated,
        workspaces=access.workspace_ids,
        still_covers=partial(authority.covers, access.grant_id),
    )
