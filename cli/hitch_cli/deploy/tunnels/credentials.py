"""Gets a tunnel's token, and stores it in a volume and nowhere else.

The owner pastes the token, or logs in to Cloudflare and lets hitch create the tunnel.
"""

import base64
import json
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from getpass import getpass

import yaml
from docker.errors import NotFound

from hitch.common.errors import Code, HitchError
from hitch.launcher.containers.services import resource_name
from hitch.launcher.containers.spec import ROLE_LABEL
from hitch.launcher.containers.tunnel import (
    CREDENTIAL_FILES,
    CREDENTIALS,
    LOGIN_HOME,
    LOGIN_STEP_ROLE,
    credentials_volume,
    login_step_spec,
)
from hitch.policy.settings import Tunnel
from hitch_cli.common.terminal import note
from hitch_cli.deploy import engine
from hitch_cli.deploy.stack import Stack
from hitch_cli.deploy.tunnels import program

_MAX_TOKEN_CHARS = 8192
_NGROK_TOKEN = re.compile(r"\w{20,200}", re.ASCII)
_TOKEN_HINTS = {
    "named": "It starts with eyJ, and is on the tunnel's page in Cloudflare's dashboard.",
    "ngrok": "It is in ngrok's dashboard, under Your Authtoken.",
}

_MAX_OUTPUT_BYTES = 64 * 1024


@dataclass(frozen=True)
class _CloudflaredResult:
    failed: bool
    stdout: str
    stderr: str


def ask_token(tunnel: Tunnel) -> str:
    """Reads the token from a hidden prompt or stdin.

    It is never an argument, which other users and the shell's history would see.
    """
    is_typed = sys.stdin.isatty()
    return parse_token(
        tunnel, getpass("Token (not shown): ") if is_typed else sys.stdin.read(_MAX_TOKEN_CHARS)
    )


def parse_token(tunnel: Tunnel, text: str) -> str:
    # Both dashboards offer the token as the last word of a command.
    token = (text.split() or [""])[-1]
    if _NGROK_TOKEN.fullmatch(token) if tunnel.kind == "ngrok" else _is_cloudflare_token(token):
        return token
    hint = f"{_TOKEN_HINTS[tunnel.kind]} Paste it at the prompt, or pipe it in."
    raise HitchError(Code.INVALID_ARGUMENTS, "That is not a tunnel's token.", hint)


def store_token(stack: Stack, tunnel: Tunnel, token: str) -> None:
    text = _ngrok_configuration(token) if tunnel.kind == "ngrok" else token
    # The other program's file is emptied, so that neither program sees the other's token.
    files = dict.fromkeys(CREDENTIAL_FILES.values(), b"")
    files[CREDENTIAL_FILES[tunnel.kind]] = text.encode()
    _fill_volume(stack, tunnel, credentials_volume(stack.instance.id), files)


def provision_by_login(stack: Stack, tunnel: Tunnel) -> str:
    """Logs in to Cloudflare, creates a named tunnel and its DNS record, and returns the token.

    Call it with the instance's lock held.
    """
    assert tunnel.hostname
    # The hostname is in the name, so that a second login finds the tunnel that its record names.
    name = f"hitch-{tunnel.hostname}"
    with _login_volume(stack, tunnel) as volume:

        def run(*arguments: str) -> _CloudflaredResult:
            return _run_cloudflared(stack, tunnel, volume, arguments)

        _require_success(run("login"), "The login did not finish", "Run the command again.")
        created = run("create", name)
        if "already exists" not in created.stderr:
            _require_success(
                created, "The tunnel could not be created", "Check the account's permissions."
            )
        # Without --overwrite-dns: a record that leads elsewhere is the owner's to remove.
        routed = run("route", "dns", name, tunnel.hostname)
        hint = "Choose a hostname that has no DNS record, in the domain that you logged in to."
        _require_success(routed, f"{tunnel.hostname} could not be routed", hint)
        # cloudflared takes a name outside the login's domain for a subdomain of it.
        if f" {tunnel.hostname}." in routed.stderr:
            message = f"Cloudflare made a record in another domain than {tunnel.hostname}'s."
            raise HitchError(Code.TUNNEL_FAILED, message, f"Remove that record. {hint}")
        fetched = run("token", name)
        _require_success(
            fetched, "The tunnel's token could not be fetched", "Run the command again."
        )
    return parse_token(tunnel, fetched.stdout)


def _fill_volume(
    stack: Stack, tunnel: Tunnel, volume: str, entries: Mapping[str, bytes | None]
) -> None:
    """Writes files to a volume, through a container that never starts. None makes a folder."""
    user = engine.inspect_access(stack.api).user
    image = program.ensure_tunnel_image(stack.api, tunnel)
    archive = engine.pack_tar(entries, lambda name: 0o700 if entries[name] is None else 0o400, user)
    holder = stack.create(login_step_spec(stack.instance.id, user, image, volume), {})
    try:
        stack.api.put_archive(holder, CREDENTIALS, archive)
    finally:
        stack.api.remove_container(holder, v=True, force=True)


def _ngrok_configuration(token: str) -> str:
    agent = {
        "authtoken": token,
        # Its API asks for no login, and can open further tunnels.
        "web_addr": False,
        "remote_management": False,
        "update_check": False,
    }
    return yaml.safe_dump({"version": 3, "agent": agent})


def _is_cloudflare_token(token: str) -> bool:
    """Returns whether `token` is base64 of a JSON object with an account, a tunnel and a secret."""
    try:
        parts = json.loads(base64.b64decode(token, validate=True))
    except (ValueError, RecursionError):
        return False
    return isinstance(parts, dict) and {"a", "t", "s"} <= parts.keys()


@contextmanager
def _login_volume(stack: Stack, tunnel: Tunnel) -> Iterator[str]:
    """Yields a temporary volume for the login, whose certificate can manage every tunnel."""
    volume = resource_name(stack.instance.id, "tunnel-login")
    _remove_login_volume(stack, volume)  # A killed command may have left one.
    try:
        _fill_volume(stack, tunnel, volume, {LOGIN_HOME: None})
        yield volume
    finally:
        _remove_login_volume(stack, volume)


def _remove_login_volume(stack: Stack, volume: str) -> None:
    holders = {"volume": volume, "label": f"{ROLE_LABEL}={LOGIN_STEP_ROLE}"}
    for holder in stack.api.containers(all=True, filters=holders):
        stack.api.remove_container(holder["Id"], v=True, force=True)
    with suppress(NotFound):
        stack.api.remove_volume(volume)


def _run_cloudflared(
    stack: Stack, tunnel: Tunnel, volume: str, arguments: tuple[str, ...]
) -> _CloudflaredResult:
    """Runs one cloudflared command, attached.

    The container keeps no log, because one of the commands prints the token.
    """
    api = stack.api
    spec = login_step_spec(
        stack.instance.id,
        engine.inspect_access(api).user,
        program.tunnel_image(tunnel),
        volume,
        arguments,
    )
    container, stdout, stderr = stack.create(spec, {}), b"", b""
    chunks = api.attach(container, stream=True, demux=True)
    api.start(container)
    for out, err in chunks:
        stdout = (stdout + (out or b""))[-_MAX_OUTPUT_BYTES:]
        stderr = (stderr + (err or b""))[-_MAX_OUTPUT_BYTES:]
        if arguments == ("login",):
            # It prints the page to open, and waits.
            note(*(out or err or b"").decode(errors="replace").splitlines())
    failed = api.wait(container)["StatusCode"] != 0
    return _CloudflaredResult(
        failed, stdout.decode(errors="replace"), stderr.decode(errors="replace")
    )


def _require_success(result: _CloudflaredResult, what: str, hint: str) -> None:
    if result.failed:
        last_line = (result.stderr.strip().splitlines() or ["no message"])[-1]
        raise HitchError(Code.TUNNEL_FAILED, f"{what}: {program.redact_tokens(last_line)}", hint)
