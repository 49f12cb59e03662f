"""The owner's listener. Behind a published port an address proves nothing: only the token does."""

import hmac
from typing import Any

from fastapi import Depends, FastAPI, Request
from fastapi.responses import Response
from starlette.middleware.body_limit import RequestBodyLimitMiddleware

from hitch import __version__
from hitch.audit import entries
from hitch.audit.strangers import Attempt
from hitch.auth.addresses import Addresses
from hitch.auth.authority import Authority
from hitch.auth.credentials import digest
from hitch.bridge import (
    owner_access,
    owner_approvals,
    owner_audit,
    owner_changes,
    owner_checks,
    owner_clients,
    owner_connection,
    owner_console,
    owner_dispatch,
    owner_environment,
    owner_hidden,
    owner_jobs,
    owner_pause,
    owner_records,
)
from hitch.bridge.arrivals import Arrivals
from hitch.bridge.cloudflared import Cloudflared
from hitch.bridge.console.access import Sessions
from hitch.bridge.console.site import bearer, site
from hitch.bridge.public import MAX_BODY_BYTES
from hitch.errors import Code, HitchError
from hitch.identity import OWNER_ID
from hitch.loopback import LoopbackOnly
from hitch.scopes import Scope
from hitch.settings import Settings
from hitch.tools import capabilities
from hitch.tools.dispatch import BY_NAME, dispatch
from hitch.tools.outcome import Outcome, failure
from hitch.tools.tool import Caller, Services
from hitch.workspace.fingerprint import fingerprint
from hitch.workspace.registry import Workspace

OWNER = Caller(OWNER_ID, frozenset(Scope))


def owner_app(
    services: Services,
    authority: Authority,
    addresses: Addresses,
    arrivals: Arrivals,
    cloudflared: Cloudflared | None,
    settings: Settings,
) -> FastAPI:
    token_sha256, sessions = settings.owner_token_sha256, Sessions()

    async def require_token(request: Request) -> None:
        secret, route = bearer(request), f"{request.method} {request.scope['route'].path}"
        is_owner = token_sha256 and hmac.compare_digest(digest(secret), token_sha256)
        if not (is_owner or sessions.opens(secret, route)):
            services.trail.strangers.refused(Attempt.OWNER_TOKEN)
            raise HitchError(Code.NOT_OWNER, "This needs the owner's token.", "Run `hitch up`.")
        entries.actor.set(entries.OWNER)

    app = FastAPI(openapi_url=None, dependencies=[Depends(require_token)])
    # A route's body is read before its token is looked at.
    app.add_middleware(RequestBodyLimitMiddleware, max_body_size=MAX_BODY_BYTES)
    app.add_middleware(LoopbackOnly)
    notice_revocation = owner_approvals.revocation_check(services, authority)
    notice_revocation()
    app.include_router(
        owner_access.router(authority, addresses), dependencies=[Depends(notice_revocation)]
    )
    app.include_router(owner_approvals.router(services, authority))
    app.include_router(
        owner_connection.router(authority, addresses, arrivals, settings.tunnel, cloudflared)
    )
    app.include_router(owner_checks.router(services.commands, settings.policy, services.parts))
    app.include_router(owner_audit.router(services.trail))
    app.include_router(owner_changes.router(services))
    app.include_router(owner_environment.router(services))
    app.include_router(owner_records.router(services))
    app.include_router(owner_dispatch.router(services.errands))
    app.include_router(owner_hidden.router(services.workspaces))
    app.include_router(owner_jobs.router(services))
    app.include_router(owner_clients.router(services, authority))
    app.include_router(owner_pause.router(services))
    app.include_router(owner_console.router(services, sessions))
    for group in capabilities.groups_on(settings):
        if routes := capabilities.routes(group):
            app.include_router(routes.router(services))
    # The one part that `require_token` does not stand before.
    app.mount("/console", site(sessions))

    @app.exception_handler(HitchError)
    async def refuse(_: Request, error: HitchError) -> Response:
        return _response(failure(error))

    @app.get("/owner/status", dependencies=[Depends(notice_revocation)])
    def status() -> dict[str, Any]:
        return {
            "version": __version__,
            "workspaces": [_described(workspace) for workspace in services.workspaces],
            "isolation": services.commands.isolation(),
            "auth": authority.summary(),
            "toolsets": settings.policy.toolsets,
            "waitingApprovals": len(services.approvals.latest()),
            "pausedSince": services.pause.since,
        }

    @app.post("/owner/tools/{name}")
    async def call(name: str, request: Request) -> Response:
        if name not in BY_NAME:
            raise HitchError(Code.NOT_FOUND, "No tool has that name.", "Run `hitch up`.")
        return _response(await dispatch(services, OWNER, BY_NAME[name], await request.json()))

    return app


def _response(outcome: Outcome) -> Response:
    status = 200
    if outcome.is_error:
        status = 401 if outcome.data["error"] == Code.NOT_OWNER else 400
    return Response(outcome.text, status, media_type="application/json")


def _described(workspace: Workspace) -> dict[str, str]:
    described = {
        "workspaceId": workspace.id,
        "workspaceName": workspace.name,
        "rootPath": workspace.root.path,
        "chatgptMode": workspace.tier.value,
        "fingerprint": "",
    }
    try:
        return described | {"fingerprint": fingerprint(workspace.top().location)}
    except HitchError as error:
        return described | {"problem": error.message}
