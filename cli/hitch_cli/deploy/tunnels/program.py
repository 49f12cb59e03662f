"""The tunnel's program, cloudflared or ngrok: its image, and what its log says."""

import os
import re
from datetime import datetime

from docker import APIClient

from hitch.common.errors import Code, HitchError
from hitch.launcher.containers.tunnel import default_image
from hitch.policy.settings import Tunnel
from hitch_cli.deploy import images, logs
from hitch_cli.deploy.stack import ServiceContainer, Stack

IMAGE_VARIABLE = "HITCH_TUNNEL_IMAGE"

_READ_LINES = 200
_SHOWN_CHARS = 300
# ngrok logs a token that it refuses. No useful line of either program has such a long word.
_CREDENTIAL = re.compile(r"(?<=Your authtoken: )[^\s\\\"]+|eyJ[\w+/=-]{20,}|\w{40,}")
_ERROR_LINE = re.compile(r" (?:ERR|FTL) |lvl=(?:eror|crit)")
_PREAMBLE = re.compile(r"^(?:t=\S+ lvl=\w+ |\S+ (?:ERR|FTL) )")
_NGROK_UP = re.compile(r'msg="(?:started tunnel|join connections)"')
_NGROK_BACK = re.compile(r'msg="client session established"')
_NGROK_DOWN = re.compile(r'msg="(?:session clos|failed to reconnect session|heartbeat timeout)')


def tunnel_image(tunnel: Tunnel) -> str:
    return os.environ.get(IMAGE_VARIABLE) or default_image(tunnel)


def ensure_tunnel_image(api: APIClient, tunnel: Tunnel) -> str:
    name = tunnel_image(tunnel)
    if images.image_id(api, name) or (_may_pull(api) and images.pull_image(api, name)):
        return name
    raise missing_image_error(tunnel)


def missing_image_error(tunnel: Tunnel) -> HitchError:
    return HitchError(
        Code.TUNNEL_FAILED,
        f"The engine does not have the image {tunnel_image(tunnel)}.",
        f"Run `docker pull {tunnel_image(tunnel)}`, or set {IMAGE_VARIABLE} to an image that the "
        "engine has. Then run `hitch up`.",
    )


def _may_pull(api: APIClient) -> bool:
    """Returns False if the owner named an image, or a bootstrapped base implies no registry."""
    return not os.environ.get(IMAGE_VARIABLE) and not images.image_id(api, images.BOOTSTRAPPED_BASE)


def redact_tokens(text: str) -> str:
    return _CREDENTIAL.sub("[hidden]", text)


def recent_output(stack: Stack, service: ServiceContainer, count: int) -> list[str]:
    return [redact_tokens(line.text) for line in logs.tail(stack, service, count)]


def last_error_line(stack: Stack, service: ServiceContainer) -> str:
    lines = recent_output(stack, service, _READ_LINES)
    # Some failures, such as a refused quick tunnel, are a plain last line.
    errors = [line for line in lines if _ERROR_LINE.search(line)] or lines
    return _PREAMBLE.sub("", errors[-1])[:_SHOWN_CHARS] if errors else ""


def ngrok_is_ready(stack: Stack, service: ServiceContainer) -> bool:
    """Checks ngrok's log. Its API is off, since anyone who reaches that can open tunnels."""
    started = datetime.fromisoformat(service.started_at)
    lines = logs.tail(stack, service, _READ_LINES)
    this_run = [line.text for line in lines if datetime.fromisoformat(line.time) >= started]
    return ngrok_says_ready(this_run, is_whole=len(this_run) < _READ_LINES)


def ngrok_says_ready(lines: list[str], is_whole: bool) -> bool:
    """Returns whether the log ends with the tunnel up. `is_whole`: it reaches back to the start.

    At the start a session comes before its tunnel. After a break, a new session restores it.
    """
    has_started = is_ready = not is_whole
    for line in lines:
        if _NGROK_UP.search(line):
            has_started = is_ready = True
        elif _NGROK_BACK.search(line):
            is_ready = has_started
        elif _NGROK_DOWN.search(line):
            is_ready = False
    return is_ready
