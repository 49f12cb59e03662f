"""How the tunnel and the connection stand, and what to tell the owner about each."""

import time
from typing import Literal

from hitch.containers.tunnel import ROLE
from hitch.errors import HitchError
from hitch.settings import Tunnel
from hitch.values import Value
from hitch_cli.images.base import image_id
from hitch_cli.owner import LastCall, WayIn
from hitch_cli.stack import Service, Stack
from hitch_cli.tunnels import advice, output, program


class TunnelStanding(Value):
    kind: Literal["quick", "named", "ngrok", "proxy", "none"]
    # `unmanaged`: there is no tunnel of hitch's own to be up or down.
    state: Literal["ready", "connecting", "restarting", "stopped", "unmanaged"]
    message: str
    advice: tuple[str, ...] = ()

    @property
    def ok(self) -> bool:
        return self.state in ("ready", "unmanaged")


class ConnectionStanding(Value):
    state: Literal["connected", "waiting", "changed", "unreachable", "local"]
    message: str
    advice: tuple[str, ...] = ()
    last_call: LastCall | None = None

    @property
    def ok(self) -> bool:
        return self.state not in ("changed", "unreachable")


class Standing(Value):
    # The public `/mcp`, if there is one.
    public_url: str | None
    tunnel: TunnelStanding
    connection: ConnectionStanding


def standing(stack: Stack) -> Standing:
    """From the running bridge, whoever started it; else from what is remembered."""
    service = container(stack)
    try:
        way_in = stack.owner().way_in(ask_tunnel=bool(service and service.is_running))
    except HitchError as error:
        return _without_bridge(stack, service, error)
    tunnel = _tunnel(stack, way_in, service)
    # The name of a quick tunnel that is not ready is one that it had, or may never have.
    url = None if tunnel.kind == "quick" and not tunnel.ok else way_in.public_url
    told = connection(tunnel, url, way_in.last_call, stack.has_engine)
    return Standing(public_url=url, tunnel=tunnel, connection=told)


def container(stack: Stack) -> Service | None:
    return stack.service(ROLE) if stack.has_engine else None


def connection(
    tunnel: TunnelStanding, url: str | None, last: LastCall | None, has_engine: bool = True
) -> ConnectionStanding:
    if tunnel.kind == "none":
        message = "local only: ChatGPT cannot reach this machine"
        return ConnectionStanding(state="local", message=message, advice=advice.local(has_engine))
    if url and last and last.url != url:
        message = f"the address has changed, and ChatGPT still has {last.url}"
        steps = advice.reconnect(url, tunnel.kind == "quick")
        return ConnectionStanding(state="changed", message=message, advice=steps, last_call=last)
    if not (url and tunnel.ok):
        message = "ChatGPT cannot reach hitch until the tunnel is ready"
        return ConnectionStanding(state="unreachable", message=message, last_call=last)
    if last is None or last.lapsed:
        message = "waiting for the first authorised call"
        steps = advice.connect(url, was_revoked=last is not None)
        return ConnectionStanding(state="waiting", message=message, advice=steps, last_call=last)
    when = time.strftime("%Y-%m-%d %H:%M", time.localtime(last.at / 1000))
    message = f"connected: the last call came at {when}, from “{last.client_name}”"
    return ConnectionStanding(state="connected", message=message, last_call=last)


def _tunnel(stack: Stack, way_in: WayIn, service: Service | None) -> TunnelStanding:
    tunnel = way_in.tunnel
    if tunnel is None:
        return _unmanaged(way_in.public_url)
    if service is None or service.state not in ("running", "restarting"):
        return _stopped(stack, tunnel)
    if service.is_running and (
        output.ngrok_is_ready(stack, service) if tunnel.kind == "ngrok" else way_in.tunnel_ready
    ):
        return TunnelStanding(kind=tunnel.kind, state="ready", message="ready")
    said = output.last_trouble(stack, service)
    words = "not connected yet" if service.is_running else "it died, and will be restarted"
    return TunnelStanding(
        kind=tunnel.kind,
        state="connecting" if service.is_running else "restarting",
        message=f"{words}. It said: {said}" if said else words,
        advice=advice.mend(tunnel, said),
    )


def _unmanaged(public_url: str | None) -> TunnelStanding:
    if public_url:
        return TunnelStanding(kind="proxy", state="unmanaged", message="your own, not watched")
    return TunnelStanding(kind="none", state="unmanaged", message="as you chose")


def _stopped(stack: Stack, tunnel: Tunnel) -> TunnelStanding:
    message, steps = "not running", ("`hitch up` starts the tunnel.",)
    if not image_id(stack.api, program.image(tunnel)):
        error = program.missing(tunnel)
        return TunnelStanding(
            kind=tunnel.kind,
            state="stopped",
            message=f"{message}. {error.message}",
            advice=(error.hint, advice.OTHERWISE),
        )
    return TunnelStanding(kind=tunnel.kind, state="stopped", message=message, advice=steps)


def _without_bridge(stack: Stack, service: Service | None, why: HitchError) -> Standing:
    config = stack.instance.config()
    chosen = config.tunnel_in_use if stack.has_engine else None
    if chosen is None:
        tunnel = _unmanaged(config.public_url)
    elif service and service.is_running:
        message = "open, which keeps its address, but nothing answers behind it"
        tunnel = TunnelStanding(kind=chosen.kind, state="connecting", message=message)
    else:
        tunnel = TunnelStanding(kind=chosen.kind, state="stopped", message="not running")
    told = ConnectionStanding(state="unreachable", message=why.message, advice=(why.hint,))
    return Standing(public_url=None, tunnel=tunnel, connection=told)
