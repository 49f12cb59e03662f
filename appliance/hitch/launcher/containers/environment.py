"""What a project's environment adds to its sandboxes: an image, toolchains and services.

`hitch env build` stores an environment as a label of a volume, which also holds the services'
prepared data. Only a holder of the engine's socket can write either, so the bridge can choose among
the environments that the owner approved, but cannot describe one.
"""

from dataclasses import replace
from typing import Any, Literal

from hitch.common.values import Value
from hitch.launcher.containers.databases import client_variables
from hitch.launcher.containers.services import resource_name
from hitch.launcher.containers.spec import ContainerSpec, Mount
from hitch.policy.settings import Settings

ENVIRONMENT_LABEL = "dev.hitch.environment"
TOOLCHAINS = "/hitch/toolchains"
PREPARED = "/hitch/prepared"
READY_SECONDS = 30

# Process 1 of a service. Its folders are in memory, and start as a copy of the prepared data. In a
# build it goes the other way: when it is told to stop, it saves them. If the build has
# died, it ends after an hour.
_SERVICE_SCRIPT = """
copy() {
  for entry in "$1"/* "$1"/.[!.]*; do [ ! -e "$entry" ] || cp -a "$entry" "$2" || exit; done
}
if [ -z "$HITCH_SAVES" ]; then
  for folder in $HITCH_FOLDERS; do copy "$HITCH_PREPARED$folder" "$folder"; done
  exec "$@"
fi
"$@" >"$HITCH_PREPARED/log" 2>&1 &
server=$!
trap 'kill $server; wait $server; stopped=yes' TERM
(sleep 3600; kill -9 $server) &
wait $server
[ -n "$stopped" ] || exit 1
for folder in $HITCH_FOLDERS; do
  mkdir -p "$HITCH_PREPARED$folder" && copy "$folder" "$HITCH_PREPARED$folder" || exit
done
"""
_WAIT_SCRIPT = f"""
left={READY_SECONDS * 20}
until (eval "$1") >/dev/null 2>&1; do [ $((left -= 1)) -gt 0 ] || exit; sleep 0.05; done
echo ready
"""


class SidecarService(Value):
    """A server that runs in a container of its own, on one sandbox's loopback."""

    name: str
    image: str
    # "uid:gid"
    user: str
    command: tuple[str, ...]
    variables: dict[str, str]
    # Where it keeps its data.
    folders: tuple[str, ...]
    # A shell script that succeeds once it takes requests.
    ready: str


class ProjectEnvironment(Value):
    version: Literal[1] = 1
    # None for the instance's own.
    image: str | None = None
    services: tuple[SidecarService, ...] = ()
    # The folders in `TOOLCHAINS` that it needs.
    toolchains: tuple[str, ...] = ()

    def apply(self, spec: ContainerSpec) -> ContainerSpec:
        """Returns `spec` with this image, the toolchains, and the variables of the services."""
        toolchains = toolchains_mount(spec.instance, read_only=True)
        variables = client_variables([each.name for each in self.services])
        return replace(
            spec,
            image=self.image or spec.image,
            mounts=(*spec.mounts, toolchains),
            environment={**spec.environment, **variables},
        )


def environment_volume(instance: str, build_name: str) -> str:
    return resource_name(instance, f"environment-{build_name}")


def toolchains_mount(instance: str, read_only: bool) -> Mount:
    """Returns the mount of the instance's toolchains. Only their installer writes to it."""
    volume = resource_name(instance, "toolchains")
    return Mount("volume", volume, TOOLCHAINS, read_only, no_copy=read_only)


def service_spec(
    settings: Settings, build_name: str, service: SidecarService, sandbox: str, saves: bool = False
) -> ContainerSpec:
    """`sandbox` is the id of the container whose loopback it joins. Only a build `saves` data."""
    limits, volume = settings.policy.sandbox, environment_volume(settings.instance, build_name)
    own = {
        "HOME": "/tmp",
        "HITCH_FOLDERS": " ".join(service.folders),
        "HITCH_PREPARED": f"{PREPARED}/{service.name}",
        "HITCH_SAVES": "yes" if saves else "",
    }
    return ContainerSpec(
        instance=settings.instance,
        role="builder" if saves else "service",
        image=service.image,
        command=("/bin/sh", "-c", _SERVICE_SCRIPT, "sh", *service.command),
        user=service.user,
        # All the network that the sandbox has. It gets none of the sandbox's files.
        network=f"container:{sandbox}",
        environment=service.variables | own,
        mounts=(Mount("volume", volume, PREPARED, read_only=not saves, no_copy=True),),
        scratch=dict.fromkeys(("/tmp", "/run", *service.folders), limits.scratch_mb),
        user_owns_scratch=True,
        memory_mb=limits.memory_mb,
        cpus=limits.cpus,
        processes=limits.processes,
        runtime=limits.runtime,
    )


def wait_for_service(engine: Any, container: str, service: SidecarService) -> bool:
    """Returns whether a started service became ready. `engine` is the docker SDK's `APIClient`."""
    try:
        waiter = engine.exec_create(container, ["/bin/sh", "-c", _WAIT_SCRIPT, "sh", service.ready])
        return bool(engine.exec_start(waiter) == b"ready\n")
    except OSError:
        return False  # It has exited.
