"""Builds the admin API: its token check, and the routes about the bridge as a whole.

Behind a published port a caller's IP address proves nothing, so every route needs the owner's
token or a console session.
"""

import hmac
import re
import threading
from typing import Annotated, Any

from fastapi import APIRouter, Body, Depends, FastAPI, Request
from fastapi.responses import Response
from starlette.middleware.body_limit import RequestBodyLimitMiddleware

from hitch import __version__
from hitch.audit import records
from hitch.audit.log import Credential
from hitch.audit.records import AuditKind
from hitch.bridge.admin import approvals, clients, drafts, environments, history, jobs
from hitch.bridge.connection import CloudflaredMonitor, LastSeenStore
from hitch.bridge.connection_status import connection_status, tunnel_status_in_bridge
from hitch.bridge.console.site import TICKET_SECONDS, ConsoleSessions, console_site, read_bearer
from hitch.bridge.handshakes import HandshakeCounts
from hitch.bridge.oauth.addresses import BridgeAddresses
from hitch.bridge.oauth.authority import Authority
from hitch.bridge.public import MAX_BODY_BYTES
from hitch.common.callers import OWNER_ID, Scope
from hitch.common.credentials import hash_secret
from hitch.common.errors import Code, HitchError
from hitch.common.locations import HAS_ENGINE
from hitch.common.loopback import LoopbackOnly
from hitch.common.owner_proxy import OwnerProxy
from hitch.common.version import RunningCode
from hitch.policy.settings import Settings
from hitch.reading.hidden import summarize_hidden
from hitch.sandbox.disk_use import measure_disk_use
from hitch.sandbox.launcher_client import is_launcher_answering
from hitch.tools import capabilities
from hitch.tools.framework.tool import Caller, Services
from hitch.tools.framework.tool_io import ToolResult, error_result
from hitch.tools.pipeline import TOOLS_BY_NAME, call_tool
from hitch.workspace.registry import Workspace
from hitch.workspace.root import folder_fingerprint

OWNER_CALLER = Caller(OWNER_ID, frozenset(Scope))


def create_admin_app(
    services: Services,
    authority: Authority,
    addresses: BridgeAddresses,
    last_seen: LastSeenStore,
    cloudflared: CloudflaredMonitor | None,
) -> FastAPI:
    settings = services.settings
    token_sha256, sessions = settings.owner_token_sha256, ConsoleSessions()

    async def require_token(request: Request) -> None:
        secret, route = read_bearer(request), f"{request.method} {request.scope['route'].path}"
        is_owner = token_sha256 and hmac.compare_digest(hash_secret(secret), token_sha256)
        if not (is_owner or sessions.allows(secret, route)):
            if not sessions.was_locked(secret):
                services.audit.auth_failures.record(Credential.OWNER_TOKEN)
            raise HitchError(Code.NOT_OWNER, "This needs the owner's token.", "Run `hitch up`.")
        records.current_actor.set(records.OWNER)

    app = FastAPI(openapi_url=None, dependencies=[Depends(require_token)])
    # FastAPI reads a route's body before the token is checked, so the body is limited.
    app.add_middleware(RequestBodyLimitMiddleware, max_body_size=MAX_BODY_BYTES)
    app.add_middleware(LoopbackOnly)

    def check_revocations() -> None:
        approvals.close_revoked_approvals(services, authority)

    check_revocations()
    app.include_router(
        clients.credential_routes(authority, addresses), dependencies=[Depends(check_revocations)]
    )
    app.include_router(clients.client_routes(services, authority))
    app.include_router(approvals.approval_routes(services, authority))
    app.include_router(history.change_routes(services))
    app.include_router(drafts.draft_routes(services))
    app.include_router(history.audit_routes(services.audit))
    app.include_router(environments.environment_routes(services))
    app.include_router(jobs.job_routes(services))
    app.include_router(_inspection_routes(services))
    app.include_router(_connection_routes(settings, authority, addresses, last_seen, cloudflared))
    app.include_router(_pause_routes(services))
    app.include_router(_console_routes(services, sessions))
    for module in capabilities.import_routes(settings):
        app.include_router(module.router(services))
    # This is the only part that `require_token` does not guard.
    app.mount("/console", console_site(sessions))

    @app.exception_handler(HitchError)
    async def refuse(request: Request, error: HitchError) -> Response:
        if sessions.is_open(read_bearer(request)):
            error = HitchError(error.code, error.message, _hint_for_owner(services, error.hint))
        return _to_response(error_result(error))

    @app.get("/owner/status", dependencies=[Depends(check_revocations)])
    def status() -> dict[str, Any]:
        return {
            "version": __version__,
            "workspaces": [_describe_workspace(workspace) for workspace in services.workspaces],
            "isolation": services.commands.isolation.report(),
            "auth": authority.summary(),
            "toolsets": settings.policy.toolsets,
            "drafts": settings.policy.drafts,
            "waitingApprovals": len(services.approvals.latest()),
            "pausedSince": services.pause.since,
        }

    @app.post("/owner/tools/{name}")
    async def call(name: str, request: Request) -> Response:
        if name not in TOOLS_BY_NAME:
            raise HitchError(Code.NOT_FOUND, "No tool has that name.", "Run `hitch up`.")
        result = await call_tool(services, OWNER_CALLER, TOOLS_BY_NAME[name], await request.json())
        return _to_response(result)

    return app


def _connection_routes(
    settings: Settings,
    authority: Authority,
    addresses: BridgeAddresses,
    last_seen: LastSeenStore,
    cloudflared: CloudflaredMonitor | None,
) -> APIRouter:
    routes = APIRouter(prefix="/owner")

    def lapse_if_revoked() -> None:
        if not authority.summary().grants:
            last_seen.lapse()

    # `hitch off` revokes and stops. Check now, or a new grant would pass for the old connection.
    lapse_if_revoked()

    @routes.get("/connection")
    def connection(ask_tunnel: bool = False) -> dict[str, Any]:
        """Asks the tunnel only on request. If its container is gone, DNS can take seconds."""
        is_ready = bool(ask_tunnel and cloudflared and cloudflared.is_ready())
        lapse_if_revoked()
        url = addresses.public.resource if addresses.public else None
        tunnel = tunnel_status_in_bridge(settings.tunnel, url, is_ready)
        usable_url = tunnel.usable(url)
        found = connection_status(tunnel, usable_url, last_seen.last, HAS_ENGINE)
        report = {"tunnel": tunnel, "connection": found, "label": found.label.to_json()}
        return {
            "tunnel": settings.tunnel,
            "tunnelReady": is_ready,
            "publicUrl": url,
            "lastCall": last_seen.last,
            "report": report | {"publicUrl": usable_url} if ask_tunnel else None,
        }

    return routes


def _inspection_routes(services: Services) -> APIRouter:
    """Returns the routes for what the CLI cannot see from outside the bridge."""
    routes, policy = APIRouter(prefix="/owner"), services.settings.policy
    probe_lock = threading.Lock()
    code = services.toolset_state.shared(RunningCode)

    @routes.post("/installed")
    def note_installed(sha256: Annotated[str, Body(embed=True)]) -> dict[str, bool]:
        code.reported = sha256
        return {"stale": code.is_stale()}

    @routes.post("/proxy")
    def save_proxy(proxy: OwnerProxy) -> dict[str, Any]:
        services.owner_proxy.save(proxy)
        return {}

    @routes.get("/handshakes")
    async def handshakes() -> dict[str, int]:
        return dict(services.toolset_state.shared(HandshakeCounts))

    @routes.get("/policy")
    def running_policy() -> dict[str, Any]:
        return policy.model_dump(mode="json")

    @routes.get("/damage")
    def damage() -> dict[str, str]:
        return services.toolset_state.damaged()

    @routes.post("/probe")
    def probe_again() -> dict[str, Any]:
        # `isolation` itself repeats a probe that failed, on the same dummy files.
        with probe_lock:
            known = services.commands.isolation.report()
            return (services.commands.isolation.run() if known.ok else known).model_dump(
                mode="json"
            )

    @routes.get("/disk")
    def disk() -> dict[str, Any]:
        return measure_disk_use().model_dump()

    @routes.get("/hidden")
    def hidden() -> dict[str, Any]:
        return {"workspaces": [summarize_hidden(each).model_dump() for each in services.workspaces]}

    @routes.get("/write-history")
    def write_history() -> dict[str, Any]:
        return services.workspaces.history.take_snapshot().model_dump()

    return routes


def _pause_routes(services: Services) -> APIRouter:
    routes = APIRouter(prefix="/owner")

    def status() -> dict[str, int | None]:
        return {"pausedSince": services.pause.since, "runningJobs": len(services.jobs.running())}

    @routes.post("/pause")
    def pause() -> dict[str, int | None]:
        # Pausing never waits for the audit log. Resuming is recorded first.
        if services.pause.since is None:
            services.audit.record(AuditKind.PAUSE)
        services.pause.begin()
        return status()

    @routes.post("/resume")
    def resume() -> dict[str, int | None]:
        if services.pause.since is not None:
            services.audit.record_first(AuditKind.RESUME)
            services.pause.end()
        return status()

    return routes


def _console_routes(services: Services, sessions: ConsoleSessions) -> APIRouter:
    routes = APIRouter(prefix="/owner")

    @routes.post("/console")
    async def ticket() -> dict[str, Any]:
        services.audit.record(AuditKind.TOKEN, details={"subject": "console"})
        return {"ticket": sessions.issue_ticket(), "seconds": TICKET_SECONDS}

    @routes.get("/pulse")
    def pulse() -> dict[str, Any]:
        """The console polls this every second, so unlike the status it reads no workspace."""
        waiting = services.approvals.latest()
        return {
            "pausedSince": services.pause.since,
            "runningJobs": len(services.jobs.running()),
            "waitingApprovals": len(waiting),
            "waitingIds": [each.approval_id for each in waiting],
            "isLauncherDown": not (
                services.commands.isolation.has_no_sandbox or is_launcher_answering()
            ),
            "submittedDrafts": drafts.count_submitted(services),
            "localUrl": services.settings.local_url,
            "kinds": list(AuditKind),
            "toolsets": services.settings.policy.toolsets,
        }

    return routes


def _hint_for_owner(services: Services, hint: str) -> str:
    """Drops each sentence that is for the model: it names a tool, or says whom to ask."""
    tools = [
        *TOOLS_BY_NAME,
        *(t.name for t in capabilities.enabled_capabilities(services.settings)),
    ]
    for_model = re.compile(rf"\b({'|'.join(tools)}|[Aa]sk again|(Ask|Tell) the owner)\b")
    return " ".join(each for each in re.split(r"(?<=\.) ", hint) if not for_model.search(each))


def _to_response(result: ToolResult) -> Response:
    status = 200
    if result.is_error:
        status = 401 if result.data["error"] == Code.NOT_OWNER else 400
    return Response(result.text, status, media_type="application/json")


def _describe_workspace(workspace: Workspace) -> dict[str, str]:
    fields = {
        "workspaceId": workspace.id,
        "workspaceName": workspace.name,
        "rootPath": workspace.root.path,
        "chatgptMode": workspace.tier.value,
        "fingerprint": "",
    }
    try:
        return fields | {"fingerprint": folder_fingerprint(workspace.top().location)}
    except HitchError as error:
        return fields | {"problem": error.message}
