"""The tunnel's life, which is apart from the bridge's: a quick tunnel's address dies with it."""

import time
from contextlib import suppress

from docker.errors import APIError, NotFound

from hitch.containers.spec import ContainerSpec
from hitch.containers.tunnel import tunnel_spec
from hitch.errors import HitchError
from hitch.settings import Tunnel
from hitch_cli import startup
from hitch_cli.converge import DIGEST_LABEL, digest
from hitch_cli.dispatch.life import Dispatcher
from hitch_cli.instance import Config
from hitch_cli.interrupted import roll_back_or_warn
from hitch_cli.owner import Status
from hitch_cli.stack import STOP_SECONDS, Stack
from hitch_cli.terminal import note
from hitch_cli.tunnels import program
from hitch_cli.tunnels.standing import container, standing

KIND_LABEL = "dev.hitch.tunnel"
PATIENCE_SECONDS = 45
# After this many deaths it is left to the engine, which goes on trying.
DEATHS_AWAITED = 2


def start(stack: Stack, config: Config) -> Status:
    """hitch, its dispatcher and its tunnel. Call it with the instance's lock held."""
    status = startup.start(stack, config)
    try:
        Dispatcher(stack.instance).align()
        ensure(stack)
    except KeyboardInterrupt:
        stop(stack)
        raise
    return status


def ensure(stack: Stack, patience: float = PATIENCE_SECONDS) -> None:
    """A tunnel that cannot be had is no failure: hitch serves locally, and `standing` says why."""
    if not stack.has_engine:
        return
    settings, user = stack.in_force()
    if settings.tunnel is None:
        remove(stack)
        return
    spec, found = tunnel_spec(settings, user, program.image(settings.tunnel)), container(stack)
    if not (found and found.is_running and found.labels.get(DIGEST_LABEL) == digest(spec)):
        try:
            _replace(stack, spec, settings.tunnel)
        except HitchError:
            return
        except APIError as error:
            note(f"warning: the engine did not start the tunnel: {error.explanation}")
            return
    _wait(stack, patience)


def stop(stack: Stack) -> bool:
    """Stops hitch. True if a quick tunnel was left open, to keep its address."""
    Dispatcher(stack.instance).stop()
    stack.stop()
    roll_back_or_warn(stack)
    found = container(stack)
    if found is None:
        return False
    if found.is_running and found.labels.get(KIND_LABEL) == "quick":
        return True
    stack.api.stop(found.id, STOP_SECONDS)
    return False


def remove(stack: Stack) -> None:
    if found := container(stack):
        with suppress(NotFound):
            # Stopped first, so that it signs off: ngrok lets only one agent hold a domain.
            stack.api.stop(found.id, STOP_SECONDS)
            stack.api.remove_container(found.id, v=True, force=True)


def _replace(stack: Stack, spec: ContainerSpec, tunnel: Tunnel) -> None:
    remove(stack)
    program.provide(stack.api, tunnel)
    note("Starting the tunnel")
    stack.api.start(stack.create(spec, {DIGEST_LABEL: digest(spec), KIND_LABEL: tunnel.kind}))


def _wait(stack: Stack, patience: float) -> None:
    deadline, first = time.monotonic() + patience, container(stack)
    while not standing(stack).tunnel.ok and time.monotonic() < deadline:
        now = container(stack)
        if not (first and now) or now.state == "exited":
            return
        if now.restarts >= first.restarts + DEATHS_AWAITED:
            return
        time.sleep(0.2)
