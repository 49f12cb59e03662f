"""A tunnel's token: from a hidden prompt or stdin, into a volume, and nowhere else."""

import base64
import io
import json
import re
import sys
import tarfile
from collections.abc import Mapping
from getpass import getpass

import yaml

from hitch.containers.tunnel import CREDENTIAL_FILES, CREDENTIALS, credentials_volume, errand_spec
from hitch.errors import Code, HitchError
from hitch.settings import Tunnel
from hitch_cli import engine
from hitch_cli.stack import Stack
from hitch_cli.tunnels import program

_MAX_CHARS = 8192
_NGROK_TOKEN = re.compile(r"\w{20,200}", re.ASCII)
_WHERE = {
    "named": "It starts with eyJ, and is on the tunnel's page in Cloudflare's dashboard.",
    "ngrok": "It is in ngrok's dashboard, under Your Authtoken.",
}


def ask(tunnel: Tunnel) -> str:
    """Never an argument, which other users and the shell's history would see."""
    is_typed = sys.stdin.isatty()
    return checked(
        tunnel, getpass("Token (not shown): ") if is_typed else sys.stdin.read(_MAX_CHARS)
    )


def checked(tunnel: Tunnel, text: str) -> str:
    # Both dashboards offer the token as the last word of a command.
    token = (text.split() or [""])[-1]
    if _NGROK_TOKEN.fullmatch(token) if tunnel.kind == "ngrok" else _is_cloudflares(token):
        return token
    hint = f"{_WHERE[tunnel.kind]} Paste it at the prompt, or pipe it in."
    raise HitchError(Code.INVALID_ARGUMENTS, "That is not a tunnel's token.", hint)


def store(stack: Stack, tunnel: Tunnel, token: str) -> None:
    text = _ngrok_configuration(token) if tunnel.kind == "ngrok" else token
    # One secret to a volume: neither program is shown what was given for the other.
    files = dict.fromkeys(CREDENTIAL_FILES.values(), b"")
    files[CREDENTIAL_FILES[tunnel.kind]] = text.encode()
    fill(stack, tunnel, credentials_volume(stack.instance.id), files)


def fill(stack: Stack, tunnel: Tunnel, volume: str, entries: Mapping[str, bytes | None]) -> None:
    """Through a container that never starts. None stands for a folder."""
    user, image = engine.seat(stack.api).user, program.provide(stack.api, tunnel)
    holder = stack.create(errand_spec(stack.instance.id, user, image, volume), {})
    try:
        stack.api.put_archive(holder, CREDENTIALS, _archive(entries, user))
    finally:
        stack.api.remove_container(holder, v=True, force=True)


def _archive(entries: Mapping[str, bytes | None], user: str) -> bytes:
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        for name, content in entries.items():
            entry = tarfile.TarInfo(name)
            entry.uid, entry.gid = map(int, user.split(":"))
            if content is None:
                entry.type, entry.mode = tarfile.DIRTYPE, 0o700
            else:
                entry.size, entry.mode = len(content), 0o400
            archive.addfile(entry, io.BytesIO(content or b""))
    return packed.getvalue()


def _ngrok_configuration(token: str) -> str:
    agent = {
        "authtoken": token,
        # Its API asks for no login, and can open further tunnels.
        "web_addr": False,
        "remote_management": False,
        "update_check": False,
    }
    return yaml.safe_dump({"version": 3, "agent": agent})


def _is_cloudflares(token: str) -> bool:
    """An account, a tunnel and a secret, as JSON in base64."""
    try:
        parts = json.loads(base64.b64decode(token, validate=True))
    except (ValueError, RecursionError):
        return False
    return isinstance(parts, dict) and {"a", "t", "s"} <= parts.keys()
