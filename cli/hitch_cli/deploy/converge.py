"""Makes the engine run a deployment, and waits until the bridge has shown that it works.

Only a container that differs from its specification is replaced.
"""

import hashlib
import json
import os
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from docker import APIClient
from docker.errors import APIError

from hitch.common.errors import Code, HitchError
from hitch.launcher.containers.services import Deployment, bridge_spec, launcher_spec
from hitch.launcher.containers.spec import INSTANCE_LABEL, ContainerSpec
from hitch.launcher.protocol import POD_START_SECONDS
from hitch.workspace.root import folder_fingerprint
from hitch_cli.common.terminal import note
from hitch_cli.deploy import host, links, logs
from hitch_cli.deploy.admin_api import BridgeStatus
from hitch_cli.deploy.shell_proxy import read_shell_proxy
from hitch_cli.deploy.stack import STOP_SECONDS, ServiceContainer, Stack

# The bridge first tests a sandbox, for which a cluster may have to pull the images.
_START_SECONDS = POD_START_SECONDS + 60
_SHARE_FOLDER_HINT = (
    "Share the folder with the engine (in Docker Desktop: Settings, Resources, File sharing). "
    "Inside a container, mount it at the path that it has on the host."
)
_SEE_LOGS = "See `hitch logs`."

DIGEST_LABEL = "dev.hitch.digest"
_PORT_TAKEN = ("port is already allocated", "address already in use", "ports are not available")


def converge_services(stack: Stack, deployment: Deployment) -> None:
    """Starts the bridge and the launcher, unless they already run as `deployment` describes."""
    bridge, launcher = bridge_spec(deployment), launcher_spec(deployment)
    # A new launcher needs a new bridge: the bridge's sandboxes die with the launcher, and it checks
    # the isolation only when it starts.
    if not is_serving(stack.service("launcher"), launcher):
        outdated = [bridge, launcher]
    elif not is_serving(stack.service("bridge"), bridge):
        outdated = [bridge]
    else:
        return
    note(f"Starting the {' and the '.join(spec.role for spec in outdated)}")
    if (old := stack.service("bridge")) and old.is_running:
        note("The running bridge is replaced, which stops its jobs.")
    create_volumes_and_network(stack.api, bridge)
    try:
        containers = [prepare_container(stack, spec) for spec in outdated]
        stack.remove_unused_copies(bridge)
        links.rejoin(stack.api, bridge.instance)
        with ThreadPoolExecutor() as threads:
            list(threads.map(stack.api.start, containers))
    except APIError as error:
        if any(words in str(error).lower() for words in _PORT_TAKEN):
            raise host.port_taken_error(deployment.public_port) from error
        if "bind source path does not exist" in str(error):
            message = f"The engine does not have your folder: {error.explanation}"
            raise HitchError(Code.INVALID_WORKSPACE, message, _SHARE_FOLDER_HINT) from error
        raise


def wait_until_ready(stack: Stack) -> BridgeStatus:
    """Waits for the bridge to answer, verifies what it reports, and gives it the shell's proxy."""
    status = _wait_for_status(stack)
    verify_bridge(status, stack.admin_client().status, may_lack_image=True)
    # With a full disk the bridge cannot store it, and has to start all the same.
    with suppress(HitchError):
        stack.admin_client().post("proxy", **read_shell_proxy(stack.has_engine).model_dump())
    return status


def verify_bridge(
    status: BridgeStatus, ask_again: Callable[[], BridgeStatus], may_lack_image: bool = False
) -> None:
    """Raises unless the bridge sees the same folders as the host, and commands are isolated."""
    if mismatched := find_mismatched_roots(status, ask_again):
        message = f"The engine sees another folder at {min(mismatched)} than you do."
        raise HitchError(Code.INVALID_WORKSPACE, message, _SHARE_FOLDER_HINT)
    isolation = status.isolation
    if may_lack_image and isolation.lacks_image:
        return  # The bridge runs no command until its probe has passed.
    # With no engine and no bubblewrap, the bridge offers no command and refuses any.
    if isolation.kind != "none" and (isolation.failures or not isolation.ok):
        place = "in this cluster" if isolation.kind == "kubernetes" else "on this engine"
        raise HitchError(
            Code.ISOLATION_FAILED,
            f"Commands cannot be isolated {place}. {isolation.failures}",
            "See `hitch logs`. hitch never runs a command without its sandbox.",
        )


def require_usable(status: BridgeStatus) -> None:
    for workspace in status.workspaces:
        if workspace.problem:
            raise HitchError(
                Code.WORKSPACE_UNAVAILABLE,
                f"{workspace.root_path}: {workspace.problem}",
                "Fix that, then run the command again.",
            )


def is_serving(service: ServiceContainer | None, spec: ContainerSpec) -> bool:
    return service is not None and service.is_running and _matches(service, spec)


def prepare_container(stack: Stack, spec: ContainerSpec) -> str:
    """Returns a stopped container that matches `spec`: the existing one, or a new one."""
    if service := stack.service(spec.role):
        stack.api.stop(service.id, STOP_SECONDS)
        if _matches(service, spec):
            return service.id
        stack.api.remove_container(service.id)
    return stack.create(spec, {DIGEST_LABEL: spec_digest(spec)})


def create_volumes_and_network(api: APIClient, spec: ContainerSpec) -> None:
    labels = {INSTANCE_LABEL: spec.instance}
    for mount in spec.mounts:
        if mount.kind == "volume":
            api.create_volume(mount.source, labels=labels)
    if not api.networks(names=[spec.network]):
        api.create_network(spec.network, driver="bridge", labels=labels)


def spec_digest(spec: ContainerSpec) -> str:
    """Hashes a specification and the identity of the folders that it mounts.

    A mount follows a folder, not its path, so a replaced folder needs a new container.
    """
    folders = [_inode(mount.source) for mount in spec.mounts if mount.kind == "bind"]
    return hashlib.sha256(json.dumps([spec.engine_config(), folders]).encode()).hexdigest()


def _matches(service: ServiceContainer, spec: ContainerSpec) -> bool:
    return service.labels.get(DIGEST_LABEL) == spec_digest(spec)


def _inode(path: str) -> tuple[int, int] | None:
    try:
        found = os.stat(path)
    except OSError:
        # The socket's path inside the engine's virtual machine.
        return None
    return found.st_dev, found.st_ino


def _wait_for_status(stack: Stack) -> BridgeStatus:
    restarts = {service.id: service.restarts for service in stack.services()}
    deadline = time.monotonic() + _START_SECONDS
    while time.monotonic() < deadline:
        for service in stack.services():
            if not service.is_running or service.restarts != restarts.get(service.id):
                raise _start_failure(stack, service)
        try:
            return stack.admin_client().status()
        except HitchError as error:
            if error.code != Code.NOT_RUNNING:
                raise
        time.sleep(0.05)
    message = f"The bridge did not answer within {_START_SECONDS} seconds."
    raise HitchError(Code.START_FAILED, message, _SEE_LOGS)


def _start_failure(stack: Stack, service: ServiceContainer) -> HitchError:
    """Builds the error from the last lines of the service's log."""
    lines = [line.text for line in logs.tail(stack, service, 2)]
    reported = {label: text for label, _, text in (line.partition(": ") for line in lines)}
    stopped = f"The {service.role} stopped as it started: {lines[-1] if lines else 'no message'}"
    return HitchError(
        Code.START_FAILED, reported.get("hitch", stopped), reported.get("hint", _SEE_LOGS)
    )


def find_mismatched_roots(status: BridgeStatus, ask_again: Callable[[], BridgeStatus]) -> set[str]:
    """Returns the roots at which the bridge sees another folder than the host does."""
    mismatched = _mismatched_roots(status)
    # A folder that is being edited can differ once, so ask again before failing.
    for _ in range(2):
        mismatched = mismatched and mismatched & _mismatched_roots(ask_again())
    return mismatched


def _mismatched_roots(status: BridgeStatus) -> set[str]:
    return {
        workspace.root_path
        for workspace in status.workspaces
        # A workspace that the bridge cannot open has a problem instead of a fingerprint.
        if (workspace.fingerprint or not workspace.problem)
        and workspace.fingerprint != folder_fingerprint(workspace.root_path)
    }
