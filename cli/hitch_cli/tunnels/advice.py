"""What the owner should do next."""

import re

from hitch.settings import Tunnel

PLUGINS = "https://chatgpt.com/plugins"
NAME = "hitch"
CONNECT = "To connect ChatGPT, on the web:"
INSTALL = "Install the plugin, and pick it in a chat with @."
OTHERWISE = (
    "Meanwhile hitch serves this machine. Other ways in: `hitch tunnel named`, "
    "`hitch tunnel ngrok`, or your own proxy with `hitch up --public-url URL`."
)
_LOCAL_CLIENT = "Give the address to an MCP client here, and enter a pairing code on its page."
_REFUSED = re.compile(r"token|unauthorized|authentication|ngrok\.yml", re.IGNORECASE)
_RATE_LIMITED = re.compile(r"\b(?:429|1015)\b")


def local(has_engine: bool) -> tuple[str, ...]:
    tunnel = "`hitch up --tunnel`, or " if has_engine else ""
    return _LOCAL_CLIENT, f"For ChatGPT, run {tunnel}`hitch up --public-url URL` behind a proxy."


def connect(url: str, was_revoked: bool) -> tuple[str, ...]:
    return CONNECT, *numbered(plugin_steps(url, delete_first=was_revoked))


def reconnect(url: str, is_quick: bool) -> tuple[str, ...]:
    lasting = "For an address that never changes, see `hitch tunnel named` or `hitch tunnel ngrok`."
    return (
        "The address has changed. To connect ChatGPT again, on the web:",
        *numbered(plugin_steps(url, delete_first=True)),
        *([lasting] if is_quick else []),
    )


def plugin_steps(url: str, name: str = NAME, delete_first: bool = False) -> tuple[str, ...]:
    """The one source of the steps, in the words of OpenAI's guide."""
    delete = f", and delete the old {name} plugin. Reconnecting it is not enough"
    return (
        f"Open {PLUGINS}{delete if delete_first else ''}.",
        'Press +, then "Add custom MCP server". If it is missing, turn on Developer mode.',
        f'Enter the name "{name}" and the server URL {url}, and choose OAuth.',
        'Select "I understand and want to continue", and press "Create as a plugin".',
        "On hitch's page, enter the pairing code. `hitch pair` prints a new one.",
        INSTALL,
    )


def numbered(steps: tuple[str, ...]) -> list[str]:
    return [f"  {number}. {step}" for number, step in enumerate(steps, start=1)]


def mend(tunnel: Tunnel, said: str) -> tuple[str, ...]:
    again = "`hitch tunnel logs` has more, and `hitch tunnel restart` starts it afresh."
    return _likeliest(tunnel, said), again, OTHERWISE


def _likeliest(tunnel: Tunnel, said: str) -> str:
    if tunnel.kind == "named" and _REFUSED.search(said):
        return "Give the token again, with `hitch tunnel named HOSTNAME`."
    if tunnel.kind == "ngrok":
        if _REFUSED.search(said):
            return "Give the authtoken again, with `hitch tunnel ngrok DOMAIN`."
        return "Check that the domain is your account's, and that no other agent serves it."
    if _RATE_LIMITED.search(said):
        return "Cloudflare is refusing new quick tunnels from your network. Wait a few minutes."
    if tunnel.transport != "http2":
        return "Many networks drop QUIC. Try `hitch tunnel transport http2`."
    return "The tunnel needs to dial out to TCP port 7844. If only UDP is open, try QUIC."
