"""MERGED: write one docstring for this file.

What `hitch doctor` cannot see from outside.

The owner's route for the way in from outside, and for who last came through it.

The owner's routes for the console: a ticket for it, and what its frame shows.

The admin routes about hidden files.

The owner's routes that pause all access, and open it again.

The owner's listener. Behind a published port an address proves nothing: only the token does.
"""

import hmac
import threading
from typing import Any

from fastapi import APIRouter, Depends, FastAPI, Request
from fastapi.responses import Response
from starlette.middleware.body_limit import RequestBodyLimitMiddleware

from hitch import __version__
from hitch.audit import records
from hitch.audit.log import Credential
from hitch.audit.records import AuditKind
from hitch.bridge.admin import approvals, clients, environments, history, jobs
from hitch.bridge.connection import CloudflaredMonitor, LastSeenStore
from hitch.bridge.console.site import TICKET_SECONDS, ConsoleSessions, console_site, read_bearer
from hitch.bridge.oauth.addresses import BridgeAddresses
from hitch.bridge.oauth.authority import Authority
from hitch.bridge.oauth.storage import hash_secret
from hitch.bridge.public import MAX_BODY_BYTES
from hitch.common.callers import OWNER_ID, Scope
from hitch.common.errors import Code, HitchError
from hitch.common.loopback import LoopbackOnly
from hitch.policy.schema import Policy
from hitch.policy.settings import Settings, Tunnel
from hitch.reading.hidden import summarize_hidden
from hitch.sandbox.commands import CommandService
from hitch.sandbox.probe import probe_isolation
from hitch.tools import capabilities
from hitch.tools.framework.pipeline import TOOLS_BY_NAME, call_tool
from hitch.tools.framework.tool import Caller, Services, ToolsetState
from hitch.tools.framework.tool_io import ToolResult, error_result
from hitch.workspace.registry import Workspace, Workspaces
from hitch.workspace.root import folder_fingerprint


def _doctor_routes(commands: CommandService, policy: Policy, parts: ToolsetState) -> APIRouter:
    routes, one_at_a_time = APIRouter(prefix="/owner"), threading.Lock()

    @routes.get("/policy")
    def in_force() -> dict[str, Any]:
        return policy.model_dump(mode="json")

    @routes.get("/damage")
    def damage() -> dict[str, str]:
        return parts.damaged()

    @routes.post("/probe")
    def probe_again() -> dict[str, Any]:
        # One that has failed is tried again by `isolation` itself, on the same dummy files.
        with one_at_a_time:
            known = commands.isolation()
            return (probe_isolation(policy.sandbox) if known.ok else known).model_dump(mode="json")

    return routes


def _connection_routes(
    authority: Authority,
    addresses: BridgeAddresses,
    arrivals: LastSeenStore,
    tunnel: Tunnel | None,
    cloudflared: CloudflaredMonitor | None,
) -> APIRouter:
    routes = APIRouter(prefix="/owner")

    def notice_revocation() -> None:
        if not authority.summary().grants:
            arrivals.lapse()

    # `hitch off` revokes and stops. What pairs after this start is no proof of the old connection.
    notice_revocation()

    @routes.get("/connection")
    def connection(ask_tunnel: bool = False) -> dict[str, Any]:
        """A tunnel with no container is not asked: looking up its name can take seconds."""
        is_ready = bool(ask_tunnel and cloudflared and cloudflared.is_ready())
        notice_revocation()
        return {
            "tunnel": tunnel,
            "tunnelReady": is_ready,
            "publicUrl": addresses.public.resource if addresses.public else None,
            "lastCall": arrivals.last,
        }

    return routes


def _console_routes(services: Services, sessions: ConsoleSessions) -> APIRouter:
    routes = APIRouter(prefix="/owner")

    @routes.post("/console")
    async def ticket() -> dict[str, Any]:
        services.trail.record(AuditKind.TOKEN, details={"subject": "console"})
        return {"ticket": sessions.ticket(), "seconds": TICKET_SECONDS}

    @routes.get("/pulse")
    def pulse() -> dict[str, Any]:
        """Asked every second, so unlike the status it looks at no workspace."""
        return {
            "pausedSince": services.pause.since,
            "runningJobs": len(services.jobs.running()),
            "waitingApprovals": len(services.approvals.latest()),
            "localUrl": services.settings.local_url,
            "kinds": list(AuditKind),
            "toolsets": services.settings.policy.toolsets,
        }

    return routes


def _hidden_file_routes(workspaces: Workspaces) -> APIRouter:
    routes = APIRouter(prefix="/owner")

    @routes.get("/hidden")
    def hidden() -> dict[str, Any]:
        return {"workspaces": [summarize_hidden(each).model_dump() for each in workspaces]}

    @routes.get("/write-history")
    def write_history() -> dict[str, Any]:
        return workspaces.history.take_snapshot().model_dump()

    return routes


def _pause_routes(services: Services) -> APIRouter:
    routes = APIRouter(prefix="/owner")

    def standing() -> dict[str, int | None]:
        return {"pausedSince": services.pause.since, "runningJobs": len(services.jobs.running())}

    @routes.post("/pause")
    def pause() -> dict[str, int | None]:
        # Shutting never waits for the trail. Opening does.
        if services.pause.since is None:
            services.trail.record(AuditKind.PAUSE)
        services.pause.begin()
        return standing()

    @routes.post("/resume")
    def resume() -> dict[str, int | None]:
        if services.pause.since is not None:
            services.trail.record_first(AuditKind.RESUME)
            services.pause.end()
        return standing()

    return routes


OWNER_CALLER = Caller(OWNER_ID, frozenset(Scope))


def create_admin_app(
    services: Services,
    authority: Authority,
    addresses: BridgeAddresses,
    arrivals: LastSeenStore,
    cloudflared: CloudflaredMonitor | None,
    settings: Settings,
) -> FastAPI:
    token_sha256, sessions = settings.owner_token_sha256, ConsoleSessions()

    async def require_token(request: Request) -> None:
        secret, route = read_bearer(request), f"{request.method} {request.scope['route'].path}"
        is_owner = token_sha256 and hmac.compare_digest(hash_secret(secret), token_sha256)
        if not (is_owner or sessions.opens(secret, route)):
            services.trail.auth_failures.refused(Credential.OWNER_TOKEN)
            raise HitchError(Code.NOT_OWNER, "This needs the owner's token.", "Run `hitch up`.")
        records.current_actor.set(records.OWNER)

    app = FastAPI(openapi_url=None, dependencies=[Depends(require_token)])
    # A route's body is read before its token is looked at.
    app.add_middleware(RequestBodyLimitMiddleware, max_body_size=MAX_BODY_BYTES)
    app.add_middleware(LoopbackOnly)
    notice_revocation = approvals.revocation_check(services, authority)
    notice_revocation()
    app.include_router(
        clients.credential_routes(authority, addresses), dependencies=[Depends(notice_revocation)]
    )
    app.include_router(approvals.approval_routes(services, authority))
    app.include_router(
        _connection_routes(authority, addresses, arrivals, settings.tunnel, cloudflared)
    )
    app.include_router(_doctor_routes(services.commands, settings.policy, services.parts))
    app.include_router(history.audit_routes(services.trail))
    app.include_router(history.change_routes(services))
    app.include_router(environments.environment_routes(services))
    app.include_router(jobs.record_routes(services))
    app.include_router(_hidden_file_routes(services.workspaces))
    app.include_router(jobs.job_routes(services))
    app.include_router(clients.client_routes(services, authority))
    app.include_router(_pause_routes(services))
    app.include_router(_console_routes(services, sessions))
    for module in capabilities.import_routes(settings):
        app.include_router(module.router(services))
    # The one part that `require_token` does not stand before.
    app.mount("/console", console_site(sessions))

    @app.exception_handler(HitchError)
    async def refuse(_: Request, error: HitchError) -> Response:
        return _to_response(error_result(error))

    @app.get("/owner/status", dependencies=[Depends(notice_revocation)])
    def status() -> dict[str, Any]:
        return {
            "version": __version__,
            "workspaces": [_describe_workspace(workspace) for workspace in services.workspaces],
            "isolation": services.commands.isolation(),
            "auth": authority.summary(),
            "toolsets": settings.policy.toolsets,
            "waitingApprovals": len(services.approvals.latest()),
            "pausedSince": services.pause.since,
        }

    @app.post("/owner/tools/{name}")
    async def call(name: str, request: Request) -> Response:
        if name not in TOOLS_BY_NAME:
            raise HitchError(Code.NOT_FOUND, "No tool has that name.", "Run `hitch up`.")
        return _to_response(
            await call_tool(services, OWNER_CALLER, TOOLS_BY_NAME[name], await request.json())
        )

    return app


def _to_response(outcome: ToolResult) -> Response:
    status = 200
    if outcome.is_error:
        status = 401 if outcome.data["error"] == Code.NOT_OWNER else 400
    return Response(outcome.text, status, media_type="application/json")


def _describe_workspace(workspace: Workspace) -> dict[str, str]:
    described = {
        "workspaceId": workspace.id,
        "workspaceName": workspace.name,
        "rootPath": workspace.root.path,
        "chatgptMode": workspace.tier.value,
        "fingerprint": "",
    }
    try:
        return described | {"fingerprint": folder_fingerprint(workspace.top().location)}
    except HitchError as error:
        return described | {"problem": error.message}
