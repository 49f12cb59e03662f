"""What one instance has on the engine: finding it, stopping it and removing it."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self

from docker import APIClient
from docker.errors import APIError, NotFound

from hitch.containers import builder
from hitch.containers.services import resource_name
from hitch.containers.spec import INSTANCE_LABEL, LAUNCHED_ROLES, ROLE_LABEL, ContainerSpec
from hitch.errors import Code, HitchError
from hitch.settings import OWNER_PORT, PUBLIC_PORT, VARIABLE, Settings
from hitch_cli import engine
from hitch_cli.instance import Instance
from hitch_cli.links import Link
from hitch_cli.native import choice
from hitch_cli.native.process import Process
from hitch_cli.owner import Owner

# In the order in which they stop: the bridge may need the launcher to finish a call.
SERVICES = ("bridge", "launcher")
STOP_SECONDS = 10


@dataclass(frozen=True)
class Service:
    """A container as it was when the engine was asked."""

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
    api: APIClient
    instance: Instance

    @staticmethod
    def current(no_docker: bool | None = None) -> "Stack":
        """`no_docker` is what `hitch up` was told, if anything."""
        return Stack.of(Instance.current(), no_docker)

    @staticmethod
    def of(instance: Instance, no_docker: bool | None = None) -> "Stack":
        if choice.remembered(instance).no_docker if no_docker is None else no_docker:
            from hitch_cli.native.stack import ProcessStack

            return ProcessStack(instance)
        return Stack(engine.connect(), instance)

    @property
    def has_engine(self) -> bool:
        return True

    def require_engine(self) -> None:
        if not self.has_engine:
            raise engine.needed()

    def service(self, role: str) -> Service | None:
        try:
            details = self.api.inspect_container(resource_name(self.instance.id, role))
        except NotFound:
            return None
        return Service.of(role, details)

    def services(self) -> list[Service]:
        return list(filter(None, map(self.service, SERVICES)))

    def previews(self) -> int:
        return len(self.api.containers(filters=self._own(f"{ROLE_LABEL}=preview")))

    def public_port(self) -> int | None:
        """None unless the bridge is running."""
        return self._port(PUBLIC_PORT)

    def owner(self) -> Owner:
        # Never a remembered port: whoever had taken it since would be handed the token.
        if port := self._port(OWNER_PORT):
            return Owner(port, self.instance.token())
        raise HitchError(Code.NOT_RUNNING, "hitch is not running.", "Start it with `hitch up`.")

    def in_force(self) -> tuple[Settings, str]:
        """The running bridge's settings and user, as the engine has them."""
        config = self.api.inspect_container(resource_name(self.instance.id, "bridge"))["Config"]
        variables = dict(entry.split("=", 1) for entry in config["Env"])
        return Settings.model_validate_json(variables[VARIABLE]), config["User"]

    def create(self, spec: ContainerSpec, labels: dict[str, str]) -> str:
        """The only way in which the command line makes a container: from a specification."""
        config = spec.engine_config() | {"Labels": spec.labels | labels}
        made = self.api.create_container_from_config(config, spec.name)  # type: ignore[no-untyped-call]
        return str(made["Id"])

    def stop(self) -> None:
        """The stopped containers stay, for their logs."""
        self.remove_builder()
        for service in self.services():
            self.api.stop(service.id, STOP_SECONDS)
        # The launcher does this as it stops, unless it was killed.
        for role in LAUNCHED_ROLES:
            self._remove_containers(f"{ROLE_LABEL}={role}")
            self._remove_volumes(f"{ROLE_LABEL}={role}")

    def remove_builder(self) -> None:
        self._remove_containers(f"{ROLE_LABEL}={builder.ROLE}")

    def remove(self, volumes: bool) -> None:
        """With it end the grants from any time in which the instance ran as a process."""
        self.remove_from_engine(volumes)
        Process(self.instance).remove(purge=volumes)

    def remove_from_engine(self, volumes: bool) -> None:
        self.stop()
        self._remove_containers()
        for network in self.api.networks(filters=self._own()):
            self.api.remove_network(network["Id"])
        if volumes:
            self._remove_volumes()
            for link in Link.of(self.api, self.instance.id):
                link.remove(self.api)

    def volumes(self, *labels: str) -> list[str]:
        found = self.api.volumes(self._own(*labels))["Volumes"] or ()
        return [volume["Name"] for volume in found]

    def _port(self, inside: int) -> int | None:
        bridge = self.service("bridge")
        return bridge.ports.get(inside) if bridge and bridge.is_running else None

    def _own(self, *labels: str) -> dict[str, Any]:
        return {"label": [f"{INSTANCE_LABEL}={self.instance.id}", *labels]}

    def _remove_volumes(self, *labels: str) -> None:
        for volume in self.volumes(*labels):
            with suppress(NotFound):
                self.api.remove_volume(volume)

    def _remove_containers(self, *labels: str) -> None:
        for container in self.api.containers(all=True, filters=self._own(*labels)):
            try:
                self.api.remove_container(container["Id"], v=True, force=True)
            except APIError as error:
                # Gone already, or on its way.
                if error.status_code not in (404, 409):
                    raise
