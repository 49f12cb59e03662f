"""Opens the bridge's state, and serves the public application and the admin API."""

import asyncio
import logging
import os
import signal
import threading
import warnings
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import uvicorn
from pydantic.warnings import UnsupportedFieldAttributeWarning
from starlette.types import ASGIApp

from hitch import __version__
from hitch.audit.records import AuditKind
from hitch.bridge.admin.app import create_admin_app
from hitch.bridge.connection import CloudflaredMonitor, LastSeenStore
from hitch.bridge.oauth.addresses import BridgeAddresses
from hitch.bridge.oauth.authority import Authority
from hitch.bridge.public import create_public_app
from hitch.launcher.containers.tunnel import metrics
from hitch.policy.settings import Registration, Settings
from hitch.tools.framework.call_records import record_folder_rules
from hitch.tools.framework.tool import Services

TOOL_THREADS = 64
WARMED_WORKSPACES = 2

log = logging.getLogger("hitch.bridge")


def serve(
    settings: Settings, state: Path, interface: str, public_port: int, admin_port: int
) -> None:
    """Serves until SIGTERM, and then exits the process."""
    # FastAPI causes this warning and silences it, but not for a model compiled at first use.
    warnings.filterwarnings("ignore", category=UnsupportedFieldAttributeWarning)
    state.mkdir(0o700, exist_ok=True)
    addresses = BridgeAddresses(settings.local_url, settings.fixed_url)
    cloudflared = _watch_tunnel(settings, addresses)
    services = Services.open(settings, state)
    authority = Authority(state, policy=settings.policy.oauth, audit=services.audit)
    sync_workspaces(services, authority)
    _record_start(services)
    services.commands.start()
    threading.Thread(target=services.drafts.remove_leftovers, daemon=True).start()
    threading.Thread(target=services.parse_ahead.run, daemon=True).start()
    for workspace in list(services.workspaces)[-WARMED_WORKSPACES:]:
        threading.Thread(target=services.commands.warm, args=[workspace], daemon=True).start()
    last_seen = LastSeenStore(state)
    public_app = create_public_app(services, authority, addresses, last_seen)
    admin_app = create_admin_app(services, authority, addresses, last_seen, cloudflared)
    public = _server_config(public_app, interface, public_port)
    admin = _server_config(admin_app, interface, admin_port)
    log.info("Serving %s", settings.local_url)
    with asyncio.Runner(loop_factory=public.get_loop_factory()) as runner:
        runner.run(_run_servers([_BridgeServer(public), _BridgeServer(admin)], services))
        # Running commands are not waited for: their sandboxes go with this process.
        with services.gate.exclusive():
            services.audit.close()
            os._exit(0)


def sync_workspaces(services: Services, authority: Authority) -> None:
    """Tells the authority which workspaces are registered, and which predate per-grant sharing."""
    settings = services.settings
    if (added_at := settings.added_at) is not None:
        before_upgrade = {workspace_id for workspace_id, at in added_at.items() if at == 0}
    else:
        # A devbox has no configuration file, but its audit log has the last start's folders.
        roots = [each.root for each in settings.workspaces]
        last_roots = services.audit.last_rules("settings").get("workspaces", roots)
        added_at = {each.id: 0 for each in settings.workspaces}
        before_upgrade = {Registration(root=root).id for root in last_roots}
    authority.sync_workspaces(added_at, before_upgrade)


def _record_start(services: Services) -> None:
    audit, settings = services.audit, services.settings
    audit.record(AuditKind.START, details={"version": __version__})
    audit.flush()
    audit.record_rules("policy", settings.policy.model_dump(mode="json"))
    exposure = settings.model_dump(mode="json", include={"public_url", "tunnel", "dispatch"})
    audit.record_rules(
        "settings", exposure | {"workspaces": [each.root for each in settings.workspaces]}
    )
    for workspace in services.workspaces:
        record_folder_rules(audit, workspace)
    audit.flush()


def _watch_tunnel(settings: Settings, addresses: BridgeAddresses) -> CloudflaredMonitor | None:
    if settings.tunnel is None or settings.tunnel.kind == "ngrok":
        return None
    is_quick = settings.tunnel.kind == "quick"
    cloudflared = CloudflaredMonitor(metrics(settings.instance), is_quick, addresses)
    if is_quick:
        threading.Thread(target=cloudflared.follow, daemon=True).start()
    return cloudflared


def _server_config(app: ASGIApp, interface: str, port: int) -> uvicorn.Config:
    return uvicorn.Config(
        app,
        host=interface,
        port=port,
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        # A tunnel keeps an idle connection for 90 s, and fails a request on one that was closed.
        timeout_keep_alive=120,
        timeout_graceful_shutdown=1,
    )


class _BridgeServer(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # One handler stops both servers.


async def _run_servers(servers: list[_BridgeServer], services: Services) -> None:
    def stop() -> None:
        for callback in services.on_shutdown:
            callback()
        services.audit.is_ending = True
        for server in servers:
            server.should_exit = True

    loop = asyncio.get_running_loop()
    loop.set_default_executor(ThreadPoolExecutor(TOOL_THREADS))
    loop.add_signal_handler(signal.SIGTERM, stop)
    await asyncio.gather(*(server.serve() for server in servers))
