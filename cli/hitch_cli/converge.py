"""Makes the engine run a deployment, and touches only what differs from it."""

import hashlib
import json
import os
from concurrent.futures import ThreadPoolExecutor

from docker import APIClient
from docker.errors import APIError

from hitch.containers.services import Deployment, bridge_spec, launcher_spec
from hitch.containers.spec import INSTANCE_LABEL, ContainerSpec
from hitch.errors import Code, HitchError
from hitch_cli import links, ports
from hitch_cli.readiness import SHARE_IT
from hitch_cli.stack import STOP_SECONDS, Service, Stack
from hitch_cli.terminal import note

DIGEST_LABEL = "dev.hitch.digest"
_PORT_TAKEN = ("port is already allocated", "address already in use", "ports are not available")


def converge(stack: Stack, deployment: Deployment) -> None:
    bridge, launcher = bridge_spec(deployment), launcher_spec(deployment)
    # The bridge holds sandboxes that die with the launcher, and proves the isolation only at start.
    if not is_serving(stack.service("launcher"), launcher):
        due = [bridge, launcher]
    elif not is_serving(stack.service("bridge"), bridge):
        due = [bridge]
    else:
        return
    note(f"Starting the {' and the '.join(spec.role for spec in due)}")
    provide(stack.api, bridge)
    try:
        containers = [stopped_container(stack, spec) for spec in due]
        links.rejoin(stack.api, bridge.instance)
        with ThreadPoolExecutor() as threads:
            list(threads.map(stack.api.start, containers))
    except APIError as error:
        if any(words in str(error).lower() for words in _PORT_TAKEN):
            raise ports.taken(deployment.public_port) from error
        if "bind source path does not exist" in str(error):
            message = f"The engine does not have your folder: {error.explanation}"
            raise HitchError(Code.INVALID_WORKSPACE, message, SHARE_IT) from error
        raise


def digest(spec: ContainerSpec) -> str:
    """A mount holds on to a folder, not to its path, so a replaced folder is a change too."""
    folders = [_identity(mount.source) for mount in spec.mounts if mount.kind == "bind"]
    return hashlib.sha256(json.dumps([spec.engine_config(), folders]).encode()).hexdigest()


def _identity(path: str) -> tuple[int, int] | None:
    try:
        found = os.stat(path)
    except OSError:
        # The socket's path inside the engine's virtual machine.
        return None
    return found.st_dev, found.st_ino


def is_serving(service: Service | None, spec: ContainerSpec) -> bool:
    return service is not None and service.is_running and _matches(service, spec)


def _matches(service: Service, spec: ContainerSpec) -> bool:
    return service.labels.get(DIGEST_LABEL) == digest(spec)


def provide(api: APIClient, spec: ContainerSpec) -> None:
    labels = {INSTANCE_LABEL: spec.instance}
    for mount in spec.mounts:
        if mount.kind == "volume":
            api.create_volume(mount.source, labels=labels)
    if not api.networks(names=[spec.network]):
        api.create_network(spec.network, driver="bridge", labels=labels)


def stopped_container(stack: Stack, spec: ContainerSpec) -> str:
    if service := stack.service(spec.role):
        stack.api.stop(service.id, STOP_SECONDS)
        if _matches(service, spec):
            return service.id
        stack.api.remove_container(service.id)
    return stack.create(spec, {DIGEST_LABEL: digest(spec)})
