"""Makes a named tunnel and its DNS record from a login to Cloudflare, and keeps only its token."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from docker.errors import NotFound

from hitch.containers.services import resource_name
from hitch.containers.spec import ROLE_LABEL
from hitch.containers.tunnel import ERRAND_ROLE, LOGIN_HOME, errand_spec
from hitch.errors import Code, HitchError
from hitch.settings import Tunnel
from hitch_cli import engine
from hitch_cli.stack import Stack
from hitch_cli.terminal import note
from hitch_cli.tunnels import credentials, output, program

_MAX_BYTES = 64 * 1024


@dataclass(frozen=True)
class _Outcome:
    failed: bool
    stdout: str
    stderr: str


def provision(stack: Stack, tunnel: Tunnel) -> str:
    """Gives the token. Call it with the instance's lock held."""
    assert tunnel.hostname
    # The hostname is in the name, so that a second login finds the tunnel that its record names.
    name = f"hitch-{tunnel.hostname}"
    with _login_volume(stack, tunnel) as volume:

        def run(*arguments: str) -> _Outcome:
            return _run(stack, tunnel, volume, arguments)

        _require(run("login"), "The login did not finish", "Run the command again.")
        created = run("create", name)
        if "already exists" not in created.stderr:
            _require(created, "The tunnel could not be made", "Check the account's permissions.")
        # Without --overwrite-dns: a record that leads elsewhere is the owner's to remove.
        routed = run("route", "dns", name, tunnel.hostname)
        hint = "Choose a hostname that has no DNS record, in the domain that you logged in to."
        _require(routed, f"{tunnel.hostname} could not be routed", hint)
        # cloudflared takes a name outside the login's domain for a subdomain of it.
        if f" {tunnel.hostname}." in routed.stderr:
            message = f"Cloudflare made a record in another domain than {tunnel.hostname}'s."
            raise HitchError(Code.TUNNEL_FAILED, message, f"Remove that record. {hint}")
        fetched = run("token", name)
        _require(fetched, "The tunnel's token could not be had", "Run the command again.")
    return credentials.checked(tunnel, fetched.stdout)


@contextmanager
def _login_volume(stack: Stack, tunnel: Tunnel) -> Iterator[str]:
    """A login's certificate can manage every tunnel of the account, so it is not kept."""
    volume = resource_name(stack.instance.id, "tunnel-login")
    _discard(stack, volume)  # what a killed command left
    try:
        credentials.fill(stack, tunnel, volume, {LOGIN_HOME: None})
        yield volume
    finally:
        _discard(stack, volume)


def _discard(stack: Stack, volume: str) -> None:
    holders = {"volume": volume, "label": f"{ROLE_LABEL}={ERRAND_ROLE}"}
    for holder in stack.api.containers(all=True, filters=holders):
        stack.api.remove_container(holder["Id"], v=True, force=True)
    with suppress(NotFound):
        stack.api.remove_volume(volume)


def _run(stack: Stack, tunnel: Tunnel, volume: str, arguments: tuple[str, ...]) -> _Outcome:
    """Attached, since the container keeps no log: one of the steps prints the token."""
    api = stack.api
    spec = errand_spec(
        stack.instance.id, engine.seat(api).user, program.image(tunnel), volume, arguments
    )
    errand, stdout, stderr = stack.create(spec, {}), b"", b""
    chunks = api.attach(errand, stream=True, demux=True)
    api.start(errand)
    for out, err in chunks:
        stdout, stderr = (
            (stdout + (out or b""))[-_MAX_BYTES:],
            (stderr + (err or b""))[-_MAX_BYTES:],
        )
        if arguments == ("login",):
            # It prints the page to open, and waits.
            note(*(out or err or b"").decode(errors="replace").splitlines())
    failed = api.wait(errand)["StatusCode"] != 0
    return _Outcome(failed, stdout.decode(errors="replace"), stderr.decode(errors="replace"))


def _require(outcome: _Outcome, what: str, hint: str) -> None:
    if outcome.failed:
        said = (outcome.stderr.strip().splitlines() or ["no message"])[-1]
        raise HitchError(Code.TUNNEL_FAILED, f"{what}: {output.redacted(said)}", hint)
