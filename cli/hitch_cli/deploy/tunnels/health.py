"""Reports whether ChatGPT can reach hitch, and what the owner should do if not. Changes nothing."""

import re
from typing import Literal

from hitch.common.errors import HitchError
from hitch.common.values import Value
from hitch.launcher.containers.tunnel import ROLE
from hitch.policy.settings import Tunnel
from hitch_cli.common.terminal import format_time
from hitch_cli.deploy.admin_api import ConnectionReply, LastCallReply
from hitch_cli.deploy.images import image_id
from hitch_cli.deploy.stack import ServiceContainer, Stack
from hitch_cli.deploy.tunnels import program

PLUGINS_URL = "https://chatgpt.com/plugins"
PLUGIN_NAME = "hitch"
CONNECT_HEADING = "To connect ChatGPT, on the web:"
INSTALL_STEP = "Install the plugin, and pick it in a chat with @."
OTHER_OPTIONS = (
    "Meanwhile hitch serves this machine. Other ways to connect: `hitch tunnel named`, "
    "`hitch tunnel ngrok`, or your own proxy with `hitch up --public-url URL`."
)
_LOCAL_CLIENT = "Give the address to an MCP client here, and enter a pairing code on its page."
_REFUSED = re.compile(r"token|unauthorized|authentication|ngrok\.yml", re.IGNORECASE)
_RATE_LIMITED = re.compile(r"\b(?:429|1015)\b")


class TunnelStatus(Value):
    kind: Literal["quick", "named", "ngrok", "proxy", "none"]
    # `unmanaged` means that hitch runs no tunnel.
    state: Literal["ready", "connecting", "restarting", "stopped", "unmanaged"]
    message: str
    advice: tuple[str, ...] = ()

    @property
    def ok(self) -> bool:
        return self.state in ("ready", "unmanaged")


class ConnectionStatus(Value):
    state: Literal["connected", "waiting", "changed", "unreachable", "local"]
    message: str
    advice: tuple[str, ...] = ()
    last_call: LastCallReply | None = None

    @property
    def ok(self) -> bool:
        return self.state not in ("changed", "unreachable")


class Reachability(Value):
    # The public URL of `/mcp`, if there is one.
    public_url: str | None
    tunnel: TunnelStatus
    connection: ConnectionStatus


def check_reachability(stack: Stack) -> Reachability:
    """Asks the running bridge, whoever started it, or else goes by the saved configuration."""
    service = tunnel_container(stack)
    try:
        reply = stack.admin_client().connection_state(
            ask_tunnel=bool(service and service.is_running)
        )
    except HitchError as error:
        return _without_bridge(stack, service, error)
    tunnel = _tunnel_status(stack, reply, service)
    # A quick tunnel that is not ready reports an old address, or one that may never work.
    url = None if tunnel.kind == "quick" and not tunnel.ok else reply.public_url
    connection = connection_status(tunnel, url, reply.last_call, stack.has_engine)
    return Reachability(public_url=url, tunnel=tunnel, connection=connection)


def tunnel_container(stack: Stack) -> ServiceContainer | None:
    return stack.service(ROLE)


def connection_status(
    tunnel: TunnelStatus, url: str | None, last: LastCallReply | None, has_engine: bool = True
) -> ConnectionStatus:
    if tunnel.kind == "none":
        message = "local only: ChatGPT cannot reach this machine"
        return ConnectionStatus(state="local", message=message, advice=_local_advice(has_engine))
    if url and last and last.url != url:
        message = f"the address has changed, and ChatGPT still has {last.url}"
        steps = _reconnect_advice(url, tunnel.kind == "quick")
        return ConnectionStatus(state="changed", message=message, advice=steps, last_call=last)
    if not (url and tunnel.ok):
        message = "ChatGPT cannot reach hitch until the tunnel is ready"
        return ConnectionStatus(state="unreachable", message=message, last_call=last)
    if last is None or last.lapsed:
        message = "waiting for the first authorised call"
        steps = (CONNECT_HEADING, *number_steps(plugin_steps(url, delete_first=last is not None)))
        return ConnectionStatus(state="waiting", message=message, advice=steps, last_call=last)
    when = format_time(last.at)
    message = f"connected: the last call came at {when}, from “{last.client_name}”"
    return ConnectionStatus(state="connected", message=message, last_call=last)


def _tunnel_status(
    stack: Stack, reply: ConnectionReply, service: ServiceContainer | None
) -> TunnelStatus:
    tunnel = reply.tunnel
    if tunnel is None:
        return _unmanaged_status(reply.public_url)
    if service is None or service.state not in ("running", "restarting"):
        return _stopped_status(stack, tunnel)
    if service.is_running and (
        program.ngrok_is_ready(stack, service) if tunnel.kind == "ngrok" else reply.tunnel_ready
    ):
        return TunnelStatus(kind=tunnel.kind, state="ready", message="ready")
    error_line = program.last_error_line(stack, service)
    problem = "not connected yet" if service.is_running else "it died, and will be restarted"
    return TunnelStatus(
        kind=tunnel.kind,
        state="connecting" if service.is_running else "restarting",
        message=f"{problem}. It said: {error_line}" if error_line else problem,
        advice=repair_advice(tunnel, error_line),
    )


def _unmanaged_status(public_url: str | None) -> TunnelStatus:
    if public_url:
        return TunnelStatus(kind="proxy", state="unmanaged", message="your own, not watched")
    return TunnelStatus(kind="none", state="unmanaged", message="as you chose")


def _stopped_status(stack: Stack, tunnel: Tunnel) -> TunnelStatus:
    steps: tuple[str, ...]
    message, steps = "not running", ("`hitch up` starts the tunnel.",)
    if not image_id(stack.api, program.tunnel_image(tunnel)):
        error = program.missing_image_error(tunnel)
        message, steps = f"{message}. {error.message}", (error.hint, OTHER_OPTIONS)
    return TunnelStatus(kind=tunnel.kind, state="stopped", message=message, advice=steps)


def _without_bridge(
    stack: Stack, service: ServiceContainer | None, why: HitchError
) -> Reachability:
    config = stack.instance.config()
    chosen = config.tunnel_in_use if stack.has_engine else None
    if chosen is None:
        tunnel = _unmanaged_status(config.public_url)
    elif service and service.is_running:
        message = "open, which keeps its address, but nothing answers behind it"
        tunnel = TunnelStatus(kind=chosen.kind, state="connecting", message=message)
    else:
        tunnel = TunnelStatus(kind=chosen.kind, state="stopped", message="not running")
    connection = ConnectionStatus(state="unreachable", message=why.message, advice=(why.hint,))
    return Reachability(public_url=None, tunnel=tunnel, connection=connection)


def plugin_steps(url: str, name: str = PLUGIN_NAME, delete_first: bool = False) -> tuple[str, ...]:
    """Returns the steps that add hitch to ChatGPT, in the words of OpenAI's guide."""
    delete = f", and delete the old {name} plugin. Reconnecting it is not enough"
    return (
        f"Open {PLUGINS_URL}{delete if delete_first else ''}.",
        'Press +, then "Add custom MCP server". If it is missing, turn on Developer mode.',
        f'Enter the name "{name}" and the server URL {url}, and choose OAuth.',
        'Select "I understand and want to continue", and press "Create as a plugin".',
        "On hitch's page, enter the pairing code. `hitch pair` prints a new one.",
        INSTALL_STEP,
    )


def number_steps(steps: tuple[str, ...]) -> list[str]:
    return [f"  {number}. {step}" for number, step in enumerate(steps, start=1)]


def _local_advice(has_engine: bool) -> tuple[str, ...]:
    tunnel = "`hitch up --tunnel`, or " if has_engine else ""
    return _LOCAL_CLIENT, f"For ChatGPT, run {tunnel}`hitch up --public-url URL` behind a proxy."


def _reconnect_advice(url: str, is_quick: bool) -> tuple[str, ...]:
    stable = "For an address that never changes, see `hitch tunnel named` or `hitch tunnel ngrok`."
    return (
        "The address has changed. To connect ChatGPT again, on the web:",
        *number_steps(plugin_steps(url, delete_first=True)),
        *([stable] if is_quick else []),
    )


def repair_advice(tunnel: Tunnel, error_line: str) -> tuple[str, ...]:
    again = "`hitch tunnel logs` has more, and `hitch tunnel restart` starts it again."
    return _likeliest_fix(tunnel, error_line), again, OTHER_OPTIONS


def _likeliest_fix(tunnel: Tunnel, error_line: str) -> str:
    if tunnel.kind == "named" and _REFUSED.search(error_line):
        return "Give the token again, with `hitch tunnel named HOSTNAME`."
    if tunnel.kind == "ngrok":
        if _REFUSED.search(error_line):
            return "Give the authtoken again, with `hitch tunnel ngrok DOMAIN`."
        return "Check that the domain is your account's, and that no other agent serves it."
    if _RATE_LIMITED.search(error_line):
        return "Cloudflare is refusing new quick tunnels from your network. Wait a few minutes."
    if tunnel.transport != "http2":
        return "Many networks drop QUIC. Try `hitch tunnel transport http2`."
    return "The tunnel needs to dial out to TCP port 7844. If only UDP is open, try QUIC."
