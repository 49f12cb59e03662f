"""Running the two listeners, in a container or as a process."""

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


class _BridgeServer(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # One handler stops both listeners.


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


async def _serve(listeners: list[_BridgeServer], services: Services) -> None:
    def stop() -> None:
        for callback in services.on_shutdown:
            callback()
        services.trail.is_ending = True
        for listener in listeners:
            listener.should_exit = True

    loop = asyncio.get_running_loop()
    loop.set_default_executor(ThreadPoolExecutor(TOOL_THREADS))
    loop.add_signal_handler(signal.SIGTERM, stop)
    await asyncio.gather(*(listener.serve() for listener in listeners))


def _watch_tunnel(settings: Settings, addresses: BridgeAddresses) -> CloudflaredMonitor | None:
    if settings.tunnel is None or settings.tunnel.kind == "ngrok":
        return None
    is_quick = settings.tunnel.kind == "quick"
    cloudflared = CloudflaredMonitor(metrics(settings.instance), is_quick, addresses)
    if is_quick:
        threading.Thread(target=cloudflared.follow, daemon=True).start()
    return cloudflared


def sync_workspaces(services: Services, authority: Authority) -> None:
    """Tells the authority which workspaces are registered, and which predate per-grant sharing."""
    settings = services.settings
    if (added_at := settings.added_at) is not None:
        before_upgrade = {workspace_id for workspace_id, at in added_at.items() if at == 0}
    else:
        # A devbox has no configuration file, but its audit trail has the last start's folders.
        roots = [each.root for each in settings.workspaces]
        last_roots = services.trail.last_rules("settings").get("workspaces", roots)
        added_at = {each.id: 0 for each in settings.workspaces}
        before_upgrade = {Registration(root=root).id for root in last_roots}
    authority.sync_workspaces(added_at, before_upgrade)


def _record_start(services: Services) -> None:
    trail, settings = services.trail, services.settings
    trail.record(AuditKind.START, details={"version": __version__})
    trail.flush()
    trail.record_rules("policy", settings.policy.model_dump(mode="json"))
    reach = settings.model_dump(mode="json", include={"public_url", "tunnel", "dispatch"})
    trail.record_rules(
        "settings", reach | {"workspaces": [each.root for each in settings.workspaces]}
    )
    for workspace in services.workspaces:
        record_folder_rules(trail, workspace)
    trail.flush()


def serve(
    settings: Settings, state: Path, interface: str, public_port: int, owner_port: int
) -> None:
    # FastAPI silences this of its own making, but not for a model that is compiled at first use.
    warnings.filterwarnings("ignore", category=UnsupportedFieldAttributeWarning)
    state.mkdir(0o700, exist_ok=True)
    addresses = BridgeAddresses(settings.local_url, settings.fixed_url)
    cloudflared = _watch_tunnel(settings, addresses)
    services = Services.open(settings, state)
    authority = Authority(state, policy=settings.policy.oauth, trail=services.trail)
    sync_workspaces(services, authority)
    _record_start(services)
    services.commands.start()
    for workspace in list(services.workspaces)[-WARMED_WORKSPACES:]:
        threading.Thread(target=services.commands.warm, args=[workspace], daemon=True).start()
    arrivals = LastSeenStore(state)
    for_clients = create_public_app(services, authority, addresses, arrivals, settings)
    for_owner = create_admin_app(services, authority, addresses, arrivals, cloudflared, settings)
    public = _server_config(for_clients, interface, public_port)
    owner = _server_config(for_owner, interface, owner_port)
    log.info("Serving %s", settings.local_url)
    with asyncio.Runner(loop_factory=public.get_loop_factory()) as runner:
        runner.run(_serve([_BridgeServer(public), _BridgeServer(owner)], services))
        # Running commands are not waited for: their sandboxes go with this process.
        with services.gate.exclusive():
            services.trail.close()
            os._exit(0)
