"""A container's whole specification, and the hardening that no role can leave out."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from hitch.common.errors import Code, HitchError

INSTANCE_LABEL = "dev.hitch.instance"
ROLE_LABEL = "dev.hitch.role"
# Sandboxes, and what runs beside them. None of it outlives the launcher.
LAUNCHED_ROLES = ("relay", "preview", "display", "service", "sandbox")
MB = 1024 * 1024
_ATTACHED = ("OpenStdin", "StdinOnce", "AttachStdin", "AttachStdout")


@dataclass(frozen=True)
class Mount:
    kind: Literal["bind", "volume"]
    # Empty for a volume that lives and dies with its container.
    source: str
    target: str
    read_only: bool = False
    # Stops the engine from giving an empty volume the files and owner of the image's folder.
    no_copy: bool = False
    # A file or folder in the volume. It needs version 1.45 of the engine's API.
    subpath: str | None = None

    @property
    def needs_quoting(self) -> bool:
        """Podman joins a mount's fields into a line of CSV, and quotes none of them."""
        return any(sign in self.source + self.target for sign in ',"\n')


@dataclass(frozen=True)
class ContainerSpec:
    instance: str
    role: str
    image: str
    command: tuple[str, ...]
    user: str
    memory_mb: int
    cpus: float
    processes: int
    network: str = "none"
    # Skips the engine's network set-up, which is over half of a start. The loopback still works.
    skips_network_setup: bool = False
    name: str | None = None
    groups: tuple[str, ...] = ()
    environment: Mapping[str, str] = field(default_factory=dict)
    mounts: tuple[Mount, ...] = ()
    # Folder to megabytes. With the mounts, the only places that can be written.
    scratch: Mapping[str, int] = field(default_factory=dict)
    scratch_runs_programs: bool = False
    # Where the image has such a folder, some runtimes keep its mode, so only its owner can write.
    user_owns_scratch: bool = False
    # Container port to host port.
    ports: Mapping[int, int] = field(default_factory=dict)
    file_mb: int | None = None
    # A service is logged and comes back with the engine. Nothing else leaves a trace.
    is_service: bool = False
    # A service that ends by itself, and is started when it is needed.
    is_on_demand: bool = False
    # Its stdin ends when the client that attached to it leaves, and it is removed when it exits.
    is_attached: bool = False
    hostname: str | None = None
    # Names to addresses, beside those that DNS knows.
    hosts: Mapping[str, str] = field(default_factory=dict)
    # None is the engine's default.
    runtime: str | None = None
    # A whole profile, as JSON. None is the engine's default.
    seccomp: str | None = None

    @property
    def labels(self) -> dict[str, str]:
        return {INSTANCE_LABEL: self.instance, ROLE_LABEL: self.role}

    def create(self, engine: Any, labels: Mapping[str, str] | None = None) -> str:
        """Creates the container and returns its id. `engine` is the docker SDK's `APIClient`."""
        is_odd = any(mount.needs_quoting for mount in self.mounts)
        config = self.podman_config() if is_odd and is_podman(engine) else self.engine_config()
        config["Labels"] |= labels or {}
        return str(engine.create_container_from_config(config, self.name)["Id"])

    def podman_config(self) -> dict[str, Any]:
        """Returns `engine_config`, with each mount that needs quoting in the form of `-v`."""
        odd = [mount for mount in self.mounts if mount.needs_quoting]
        for mount in odd:
            if ":" in mount.source + mount.target:
                raise HitchError(
                    Code.INVALID_WORKSPACE,
                    f"Podman cannot mount {mount.source!r}: it has a colon, and also a comma, a "
                    "double quote or a line break.",
                    "Rename the folder.",
                )
        config = self.engine_config()
        config["HostConfig"] |= {
            "Mounts": [self._mount_config(mount) for mount in self.mounts if mount not in odd],
            "Binds": [f"{m.source}:{m.target}:{'ro' if m.read_only else 'rw'}" for m in odd],
        }
        return config

    def engine_config(self) -> dict[str, Any]:
        """Returns the body of the engine's create request."""
        return {
            "Image": self.image,
            # Replaces whatever the image would start, and its health check.
            "Entrypoint": list(self.command),
            "Healthcheck": {"Test": ["NONE"]},
            "WorkingDir": "/",
            **({"Hostname": self.hostname} if self.hostname else {}),
            **({"NetworkDisabled": True} if self.skips_network_setup else {}),
            **(dict.fromkeys(_ATTACHED, True) if self.is_attached else {}),
            # Podman waits this long in a forced removal, and process 1 ignores its SIGTERM.
            **({} if self.is_service else {"StopTimeout": 0}),
            "User": self.user,
            "Env": [f"{name}={value}" for name, value in self.environment.items()],
            "Labels": self.labels,
            "ExposedPorts": {f"{port}/tcp": {} for port in self.ports},
            "HostConfig": self._host_config(),
        }

    def _host_config(self) -> dict[str, Any]:
        run = "exec" if self.scratch_runs_programs else "noexec"
        if self.user_owns_scratch:
            run += ",uid={},gid={}".format(*self.user.split(":"))
        logs = {"Type": "json-file", "Config": {"max-size": "10m", "max-file": "2"}}
        hosts = [f"{name}:{address}" for name, address in self.hosts.items()]
        seccomp = [f"seccomp={self.seccomp}"] if self.seccomp else []
        comes_back = self.is_service and not self.is_on_demand
        # SELinux would deny the owner's files and the engine's socket, which are not ours to
        # relabel. What the launcher starts binds only paths in a volume, and so stays confined.
        binds_host = self.role not in LAUNCHED_ROLES and any(m.kind == "bind" for m in self.mounts)
        limits = {"core": 0} | ({"fsize": self.file_mb * MB} if self.file_mb else {})
        return {
            # The image stays as it was built.
            "ReadonlyRootfs": True,
            # Even uid 0 can do no more than an ordinary user, and no setuid program changes that.
            "CapDrop": ["ALL"],
            "SecurityOpt": [
                "no-new-privileges",
                *seccomp,
                *(["label=disable"] if binds_host else []),
            ],
            "IpcMode": "private",
            **({"Runtime": self.runtime} if self.runtime else {}),
            "NetworkMode": self.network,
            **({"ExtraHosts": hosts} if hosts else {}),
            "GroupAdd": list(self.groups),
            # Only this machine can connect.
            "PortBindings": {
                f"{inside}/tcp": [{"HostIp": "127.0.0.1", "HostPort": str(outside)}]
                for inside, outside in self.ports.items()
            },
            "Memory": self.memory_mb * MB,
            # The same figure: swap would only move the limit.
            "MemorySwap": self.memory_mb * MB,
            # A quota, unlike a CPU count, is valid on a machine with fewer cores.
            "CpuPeriod": 100_000,
            "CpuQuota": int(self.cpus * 100_000),
            "PidsLimit": self.processes,
            "Ulimits": [{"Name": name, "Soft": n, "Hard": n} for name, n in limits.items()],
            "Tmpfs": {
                folder: f"rw,nosuid,nodev,{run},mode=1777,size={megabytes}m"
                for folder, megabytes in self.scratch.items()
            },
            "Mounts": [self._mount_config(mount) for mount in self.mounts],
            "LogConfig": logs if self.is_service else {"Type": "none", "Config": {}},
            "RestartPolicy": {"Name": "unless-stopped" if comes_back else "no"},
            **({"AutoRemove": True} if self.is_attached else {}),
            # A service has children to reap. In a sandbox, the waiting shell must be process 1.
            "Init": self.is_service,
        }

    def _mount_config(self, mount: Mount) -> dict[str, Any]:
        config: dict[str, Any] = {
            "Type": mount.kind,
            "Source": mount.source,
            "Target": mount.target,
            "ReadOnly": mount.read_only,
        }
        if mount.kind == "volume":
            config["VolumeOptions"] = {
                "Labels": self.labels,
                "NoCopy": mount.no_copy,
                **({"Subpath": mount.subpath} if mount.subpath else {}),
            }
        return config


def is_podman(engine: Any) -> bool:
    return any("Podman" in part["Name"] for part in engine.version().get("Components") or ())
