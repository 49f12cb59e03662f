"""The containers that stay up: the bridge and the launcher."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace

from hitch.common.locations import CLUSTER, COPIES, LAUNCHER_VOLUME, LAYERS_VOLUME, STATE_VOLUME
from hitch.launcher.containers.spec import ContainerSpec, Mount
from hitch.launcher.protocol import list_copy_names
from hitch.policy.settings import ADMIN_PORT, PUBLIC_PORT, SETTINGS_VARIABLE, Settings

ENGINE_SOCKET = "/hitch/engine.sock"
# Isolated mode: no module is ever imported from the current folder or the environment.
PYTHON = ("/hitch/venv/bin/python", "-I", "-m")
_BRIDGE_ONLY = {"owner_token_sha256": None, "public_url": None, "tunnel": None}


@dataclass(frozen=True)
class ClusterLauncher:
    """What the launcher has in place of the engine's socket, when commands run in a cluster."""

    # hitch's own image, with the Kubernetes client.
    image: str
    # On the host. See `ClusterFolder`.
    folder: str


@dataclass(frozen=True)
class Deployment:
    """The settings of one instance on one engine."""

    settings: Settings
    image: str
    # "uid:gid" of the invoking user; "0:0" on a rootless engine, where that is the same person.
    user: str
    engine_socket: str
    engine_socket_group: str
    public_port: int
    owner_port: int
    # The owner's supplementary groups, except that of the engine's socket.
    groups: tuple[str, ...] = ()
    # Names for the bridge, by which it finds a proxy on the owner's machine.
    hosts: Mapping[str, str] = field(default_factory=dict)
    cluster: ClusterLauncher | None = None


def resource_name(instance: str, part: str) -> str:
    return f"hitch-{instance}-{part}"


def copy_volume(instance: str, name: str) -> str:
    return resource_name(instance, f"copy-{name}")


def copy_mount(instance: str, name: str, target: str) -> Mount:
    """Returns the mount of a working copy. It is a whole volume, so no path can be redirected."""
    return Mount("volume", copy_volume(instance, name), target, no_copy=True)


def list_copy_mounts(settings: Settings) -> list[Mount]:
    names = list_copy_names(settings.policy.sandbox)
    return [copy_mount(settings.instance, name, str(COPIES / name)) for name in names]


def bridge_spec(deployment: Deployment) -> ContainerSpec:
    settings = deployment.settings
    return ContainerSpec(
        instance=settings.instance,
        role="bridge",
        name=resource_name(settings.instance, "bridge"),
        image=deployment.image,
        command=(*PYTHON, "hitch.bridge"),
        # What it writes into a workspace belongs to the owner.
        user=deployment.user,
        groups=deployment.groups,
        # A network of its own, so that no unrelated container is its neighbour.
        network=resource_name(settings.instance, "net"),
        hosts=deployment.hosts,
        ports={PUBLIC_PORT: deployment.public_port, ADMIN_PORT: deployment.owner_port},
        environment=_environment(settings),
        # No engine socket: this is the part that the internet can reach.
        mounts=(
            Mount("volume", resource_name(settings.instance, "state"), str(STATE_VOLUME)),
            Mount("volume", resource_name(settings.instance, "layers"), str(LAYERS_VOLUME)),
            # The launcher mounts paths from this volume, so the bridge must not change it.
            _launcher_mount(settings, read_only=True),
            *list_copy_mounts(settings),
            *(Mount("bind", each.root, each.root) for each in settings.workspaces),
            *_repository_mounts(settings),
            *_read_only_mounts(settings),
        ),
        scratch={"/tmp": 512},
        memory_mb=2048,
        cpus=4,
        processes=512,
        is_service=True,
    )


def launcher_spec(deployment: Deployment) -> ContainerSpec:
    settings = deployment.settings
    spec = ContainerSpec(
        instance=settings.instance,
        role="launcher",
        name=resource_name(settings.instance, "launcher"),
        image=deployment.image,
        command=(*PYTHON, "hitch.launcher"),
        user=deployment.user,
        groups=(deployment.engine_socket_group,),
        # It holds the engine's socket, so it is reached only by a Unix socket in its own volume.
        network="none",
        environment=_environment(settings.model_copy(update=_BRIDGE_ONLY)),
        # No workspace, no tokens, and nothing that the bridge can write.
        mounts=(
            Mount("bind", deployment.engine_socket, ENGINE_SOCKET),
            _launcher_mount(settings, read_only=False),
        ),
        scratch={"/tmp": 16},
        memory_mb=256,
        cpus=2,
        processes=512,
        is_service=True,
    )
    if not (cluster := deployment.cluster):
        return spec
    return replace(
        spec,
        image=cluster.image,
        command=(*PYTHON, "hitch.launcher.kubernetes"),
        # It finds the cluster as the owner does, also through a VPN. It listens on no port.
        network="host",
        # With a network, it gets no engine's socket.
        groups=(),
        mounts=(
            Mount("bind", cluster.folder, str(CLUSTER), read_only=True),
            _launcher_mount(settings, read_only=False),
        ),
        memory_mb=1024,
    )


def _environment(settings: Settings) -> dict[str, str]:
    return {
        SETTINGS_VARIABLE: settings.model_dump_json(exclude_defaults=True),
        "HOME": "/nonexistent",
    }


def _launcher_mount(settings: Settings, read_only: bool) -> Mount:
    volume = resource_name(settings.instance, "launcher")
    return Mount("volume", volume, str(LAUNCHER_VOLUME), read_only)


def _repository_mounts(settings: Settings) -> Iterator[Mount]:
    """Mounts git's own data where it lies outside a workspace, but no file beside it."""
    for folder in sorted({f for w in settings.workspaces for f in w.git_folders}):
        yield Mount("bind", folder, folder)
    for file in sorted({f for w in settings.workspaces for f in w.git_files}):
        yield Mount("bind", file, file, read_only=True)


def _read_only_mounts(settings: Settings) -> Iterator[Mount]:
    for mount in settings.host.read_only_mounts:
        if mount.seen_at:
            yield Mount("bind", mount.folder, mount.seen_at, read_only=True)
