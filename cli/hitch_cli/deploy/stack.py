"""Finds, stops and removes what an instance runs, and revokes its grants.

`Stack` is an instance on an engine. `ProcessStack` gives the same methods for an instance that runs
as a process.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NoReturn, Self, cast

from docker import APIClient
from docker.errors import APIError, NotFound

from hitch.common.errors import Code, HitchError
from hitch.common.locations import STATE_VOLUME
from hitch.launcher.containers import builder
from hitch.launcher.containers.services import PYTHON, copy_volume, resource_name
from hitch.launcher.containers.spec import (
    INSTANCE_LABEL,
    LAUNCHED_ROLES,
    ROLE_LABEL,
    ContainerSpec,
    Mount,
)
from hitch.policy.settings import ADMIN_PORT, PUBLIC_PORT, SETTINGS_VARIABLE, Settings
from hitch_cli.deploy import engine, images
from hitch_cli.deploy.admin_api import AdminClient
from hitch_cli.deploy.instance import Instance
from hitch_cli.deploy.links import InstanceLink
from hitch_cli.deploy.process import BridgeProcess

# In the order in which they stop: the bridge may need the launcher to finish a call.
SERVICES = ("bridge", "launcher")
STOP_SECONDS = 10


@dataclass(frozen=True)
class ServiceContainer:
    """A snapshot of a container's state."""

    role: str
    id: str
    state: str
    image: str
    labels: dict[str, str]
    started_at: str
    restarts: int
    # Container port to host port.
    ports: dict[int, int]

    @classmethod
    def of(cls, role: str, details: dict[str, Any]) -> Self:
        published = (details["NetworkSettings"]["Ports"] or {}).items()
        return cls(
            role=role,
            id=details["Id"],
            state=details["State"]["Status"],
            image=details["Image"],
            labels=details["Config"]["Labels"] or {},
            started_at=details["State"]["StartedAt"],
            restarts=details["RestartCount"],
            ports={int(p.split("/")[0]): int(to[0]["HostPort"]) for p, to in published if to},
        )

    @property
    def is_running(self) -> bool:
        return self.state == "running"


@dataclass(frozen=True)
class Stack:
    """An instance's containers, networks and volumes on the engine."""

    api: APIClient
    instance: Instance
    has_engine: ClassVar[bool] = True

    @staticmethod
    def current(no_docker: bool | None = None) -> "Stack":
        """Returns the current instance's stack. `no_docker` overrides the remembered choice."""
        return Stack.of(Instance.current(), no_docker)

    @staticmethod
    def of(instance: Instance, no_docker: bool | None = None) -> "Stack":
        if engine.load_choice(instance).no_docker if no_docker is None else no_docker:
            return ProcessStack(instance)
        return Stack(engine.connect(), instance)

    def require_engine(self) -> None:
        if not self.has_engine:
            raise engine.engine_required_error()

    def service(self, role: str) -> ServiceContainer | None:
        try:
            details = self.api.inspect_container(resource_name(self.instance.id, role))
        except NotFound:
            return None
        return ServiceContainer.of(role, details)

    def services(self) -> list[ServiceContainer]:
        return list(filter(None, map(self.service, SERVICES)))

    def previews(self) -> int:
        return len(self.api.containers(filters=self._label_filter(f"{ROLE_LABEL}=preview")))

    def public_port(self) -> int | None:
        """Returns the bridge's port on loopback, or None if it is not running."""
        return self._port(PUBLIC_PORT)

    def admin_client(self) -> AdminClient:
        # The port is looked up each time: another program on an old port would get the token.
        if port := self._port(ADMIN_PORT):
            return AdminClient(port, self.instance.token())
        raise HitchError(Code.NOT_RUNNING, "hitch is not running.", "Start it with `hitch up`.")

    def running_settings(self) -> tuple[Settings, str]:
        """Returns the settings and the user that the running bridge was started with."""
        config = self.api.inspect_container(resource_name(self.instance.id, "bridge"))["Config"]
        variables = dict(entry.split("=", 1) for entry in config["Env"])
        return Settings.model_validate_json(variables[SETTINGS_VARIABLE]), config["User"]

    def create(self, spec: ContainerSpec, labels: dict[str, str]) -> str:
        """Creates a container. The CLI creates all of its containers here, from a specification."""
        return spec.create(self.api, labels)

    def stop(self) -> None:
        """Stops the services and removes the sandboxes.

        The services' containers stay for their logs.
        """
        self.remove_builder()
        for service in self.services():
            self.api.stop(service.id, STOP_SECONDS)
        # The launcher does this as it stops, unless it was killed.
        self._remove_launched()

    def remove_builder(self) -> None:
        """Removes a build's containers, the newest first, and the volumes that they share."""
        self._remove_containers(f"{ROLE_LABEL}={builder.ROLE}")
        for name in builder.VOLUMES:
            with suppress(APIError):  # It is gone, or another command is removing its container.
                self.api.remove_volume(resource_name(self.instance.id, name))

    def remove_unused_copies(self, bridge: ContainerSpec) -> None:
        """Removes the working copies that are left over from a higher `sandbox.running`."""
        unused = set(self.volumes()) - {mount.source for mount in bridge.mounts}
        if copies := [name for name in unused if name.startswith(copy_volume(bridge.instance, ""))]:
            # The launcher has been stopped, but its sandboxes remain if it was killed.
            self._remove_launched()
            for name in copies:
                self.api.remove_volume(name)

    def remove(self, volumes: bool) -> None:
        """Removes the containers, and also ends the grants from any time as a process."""
        self.remove_from_engine(volumes)
        BridgeProcess(self.instance).remove(purge=volumes)

    def remove_from_engine(self, volumes: bool) -> None:
        self.stop()
        self._remove_containers()
        for network in self.api.networks(filters=self._label_filter()):
            self.api.remove_network(network["Id"])
        if volumes:
            self._remove_volumes()
            for link in InstanceLink.of(self.api, self.instance.id):
                link.remove(self.api)

    def volumes(self, *labels: str) -> list[str]:
        found = self.api.volumes(self._label_filter(*labels))["Volumes"] or ()
        return [volume["Name"] for volume in found]

    def _port(self, inside: int) -> int | None:
        bridge = self.service("bridge")
        return bridge.ports.get(inside) if bridge and bridge.is_running else None

    def _label_filter(self, *labels: str) -> dict[str, Any]:
        return {"label": [f"{INSTANCE_LABEL}={self.instance.id}", *labels]}

    def _remove_launched(self) -> None:
        for role in LAUNCHED_ROLES:
            self._remove_containers(f"{ROLE_LABEL}={role}")
            self._remove_volumes(f"{ROLE_LABEL}={role}")

    def _remove_volumes(self, *labels: str) -> None:
        for volume in self.volumes(*labels):
            with suppress(NotFound):
                self.api.remove_volume(volume)

    def _remove_containers(self, *labels: str) -> None:
        for container in self.api.containers(all=True, filters=self._label_filter(*labels)):
            try:
                self.api.remove_container(container["Id"], v=True, force=True)
            except APIError as error:
                # It is gone already, or is being removed.
                if error.status_code not in (404, 409):
                    raise


class _NoEngine:
    def __getattr__(self, name: str) -> NoReturn:
        raise engine.engine_required_error()


class ProcessStack(Stack):
    """An instance that runs as a process. Any use of `api` raises that an engine is needed."""

    has_engine = False

    def __init__(self, instance: Instance) -> None:
        super().__init__(cast(APIClient, _NoEngine()), instance)

    @property
    def process(self) -> BridgeProcess:
        return BridgeProcess(self.instance)

    def service(self, role: str) -> ServiceContainer | None:
        """Describes the process as a container. It is both the bridge and the launcher."""
        if role not in ("bridge", "launcher") or not (record := self.process.record()):
            return None
        owner_port = self.process.owner_port()
        return ServiceContainer(
            role=role,
            id=f"pid {record.pid}",
            state="running" if self.process.is_running() else "exited",
            image="",
            labels={},
            started_at="",
            restarts=0,
            ports={PUBLIC_PORT: record.port} | ({ADMIN_PORT: owner_port} if owner_port else {}),
        )

    def running_settings(self) -> tuple[Settings, str]:
        if record := self.process.running():
            return record.settings, f"{os.getuid()}:{os.getgid()}"
        raise HitchError(Code.NOT_RUNNING, "hitch is not running.", "Start it with `hitch up`.")

    def volumes(self, *labels: str) -> list[str]:
        return []

    def stop(self) -> None:
        self.process.stop()
        self.leave_engine()

    def leave_engine(self) -> bool:
        """Removes the containers from an earlier run.

        Returns False if the engine does not answer.
        """
        with suppress(HitchError):
            if previous := self.previous_engine_stack():
                previous.remove_from_engine(volumes=False)
            return True
        return False

    def remove(self, volumes: bool) -> None:
        self.process.remove(purge=volumes)
        try:
            previous = self.previous_engine_stack()
        except HitchError as error:
            message = "The process has stopped, and its grants have ended. Those from when this "
            message += f"instance ran on an engine have not. {error.message}"
            raise HitchError(error.code, message, f"{error.hint} Then repeat this.") from error
        if previous:
            if not volumes:
                revoke_and_stop(previous)
            previous.remove_from_engine(volumes)

    def previous_engine_stack(self) -> Stack | None:
        """Returns the instance's stack on the engine that it used before, if that is installed."""
        if engine.load_choice(self.instance).has_used_engine and engine.seems_installed():
            return Stack(engine.connect(), self.instance)
        return None


def revoke_and_stop(stack: Stack) -> None:
    """Revokes every grant and stops, whether or not the bridge answers."""
    try:
        stack.admin_client().revoke()
    except HitchError:
        stack.stop()
        _revoke_without_bridge(stack)
    else:
        stack.stop()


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


@contextmanager
def state_container(stack: Stack, role: str, image: str | None = None) -> Iterator[str | None]:
    """Yields an unstarted container with the state volume, or None if there is no such volume."""
    api, instance = stack.api, stack.instance.id
    if resource_name(instance, "state") not in stack.volumes():
        yield None
        return
    # The stopped bridge's image knows this state, and needs no build.
    bridge = stack.service("bridge")
    image = bridge.image if bridge else image or images.ensure_appliance_image(api)
    spec = revoker_spec(instance, image, engine.inspect_access(api).user)
    container = stack.create(replace(spec, role=role), {})
    try:
        yield container
    finally:
        api.remove_container(container, force=True)


def revoker_spec(instance: str, image: str, user: str) -> ContainerSpec:
    return ContainerSpec(
        instance=instance,
        role="revoker",
        image=image,
        command=(*PYTHON, "hitch.auth", "revoke"),
        user=user,
        # It gets the state volume and nothing else: no workspace, no socket, no network.
        network="none",
        mounts=(Mount("volume", resource_name(instance, "state"), str(STATE_VOLUME)),),
        scratch={"/tmp": 16},
        memory_mb=256,
        cpus=1,
        processes=32,
    )
