"""Ending every grant, whether or not the bridge is there to do it."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

from hitch.containers.services import PYTHON, resource_name
from hitch.containers.spec import ContainerSpec, Mount
from hitch.errors import Code, HitchError
from hitch.places import STATE_VOLUME
from hitch_cli import engine
from hitch_cli.images import build
from hitch_cli.stack import Stack


def revoke_and_stop(stack: Stack) -> None:
    try:
        stack.owner().revoke()
    except HitchError:
        stack.stop()
        _revoke_without_bridge(stack)
    else:
        stack.stop()


def revoker_spec(instance: str, image: str, user: str) -> ContainerSpec:
    return ContainerSpec(
        instance=instance,
        role="revoker",
        image=image,
        command=(*PYTHON, "hitch.auth", "revoke"),
        user=user,
        # The grants and nothing else: no workspace, no socket, no network.
        network="none",
        mounts=(Mount("volume", resource_name(instance, "state"), str(STATE_VOLUME)),),
        scratch={"/tmp": 16},
        memory_mb=256,
        cpus=1,
        processes=32,
    )


@contextmanager
def state_container(stack: Stack, role: str, image: str | None = None) -> Iterator[str | None]:
    """A revoker that is not started yet. None if there is no state volume."""
    api, instance = stack.api, stack.instance.id
    if resource_name(instance, "state") not in stack.volumes():
        yield None
        return
    # The stopped bridge's image knows this state, and needs no build.
    bridge = stack.service("bridge")
    image = bridge.image if bridge else image or build.ensure(api).appliance
    spec = revoker_spec(instance, image, engine.seat(api).user)
    container = stack.create(replace(spec, role=role), {})
    try:
        yield container
    finally:
        api.remove_container(container, force=True)


def _revoke_without_bridge(stack: Stack) -> None:
    with state_container(stack, "revoker") as container:
        if container is None:
            return
        stack.api.start(container)
        failed = stack.api.wait(container, timeout=60)["StatusCode"]
    if failed:
        raise HitchError(
            Code.STATE_UNREADABLE,
            "hitch has stopped, but its grants could not be revoked.",
            "`hitch off --purge` removes them, with the rest of the instance's volumes.",
        )
