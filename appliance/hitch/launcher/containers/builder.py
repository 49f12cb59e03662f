"""The containers of `hitch env build`. Only the owner's command line starts them.

No container has both the project's source and a network, and only the proxy has a login:

| Container | Has | Network |
|---|---|---|
| Proxy | The owner's logins | The host's |
| Loopback | Nothing | A loopback, on which the proxy listens |
| Toolchain installer | The toolchains | That loopback |
| Fetcher | Stubs of the manifests | That loopback |
| Inspector | The source, and build back ends, which say what it needs | None |
| Builder | The source, and what was fetched | None |
"""

from dataclasses import replace

from hitch.launcher.containers.environment import toolchains_mount
from hitch.launcher.containers.sandbox import HOME, WORK_DIR
from hitch.launcher.containers.services import copy_mount, resource_name
from hitch.launcher.containers.spec import ContainerSpec, Mount
from hitch.launcher.protocol import BUILD_COPY
from hitch.policy.settings import Settings

ROLE = "builder"
MINUTES = 60
RESERVE_KB = 64 * 1024
# The exit codes by which process 1 says why it ended the build.
OUT_OF_TIME = 124
OUT_OF_DISK = 28

# Where the builder finds what the fetcher had as its project, and before that as its /tmp.
FETCHED = "/hitch/fetched"
DOWNLOADS = "/hitch/downloads"
# The volumes that last for one build.
VOLUMES = ("proxy", "fetched", "downloads")

# Process 1. It ends the build also when the command line has died, and nobody else would.
SUPERVISOR_SCRIPT = f"""
left={MINUTES * 60}
while [ $((left -= 1)) -gt 0 ]; do
  sleep 1
  df -Pk {WORK_DIR} /tmp | while read -r _ _ _ free _; do
    case $free in *[!0-9]*) ;; *) [ "$free" -gt {RESERVE_KB} ] || exit {OUT_OF_DISK} ;; esac
  done
  [ $? -ne {OUT_OF_DISK} ] || exit {OUT_OF_DISK}
done
exit {OUT_OF_TIME}
"""


def loopback_spec(settings: Settings, user: str, image: str) -> ContainerSpec:
    """Specifies the container whose loopback is all the network that a fetch has."""
    # A Unix socket in /tmp lets it hand its listening socket to the proxy. The other mount only
    # gives that new volume the mode of a folder that any user can write.
    mounts = (_mount(settings, "proxy", "/tmp"), _mount(settings, "fetched", "/var/tmp"))
    # It runs only hitch's own code, and no socket can be handed out of a runtime's own kernel.
    base = replace(_base_spec(settings, user), runtime=None)
    return replace(base, image=image, mounts=mounts, memory_mb=512)


def proxy_spec(settings: Settings, user: str, image: str) -> ContainerSpec:
    """It runs only hitch's own code. Its logins come later, so that no inspection shows them."""
    return replace(
        loopback_spec(settings, user, image),
        network=settings.policy.sandbox.build_network,
        mounts=(_mount(settings, "proxy", "/tmp"),),
        processes=4096,
    )


def installer_spec(settings: Settings, user: str, image: str, loopback: str) -> ContainerSpec:
    """Specifies the toolchains' installer. Projects share its work, so it gets nothing of one."""
    mounts = (toolchains_mount(settings.instance, read_only=False), Mount("volume", "", "/tmp"))
    return replace(_join(_base_spec(settings, user), loopback), image=image, mounts=mounts)


def fetcher_spec(settings: Settings, user: str, loopback: str) -> ContainerSpec:
    # What is fetched has to work in a sandbox, so it is made in the same image and place.
    mounts = (_mount(settings, "fetched", WORK_DIR), _mount(settings, "downloads", "/tmp"))
    return replace(_join(_base_spec(settings, user), loopback), mounts=mounts)


def builder_spec(settings: Settings, user: str, is_fetch_over: bool) -> ContainerSpec:
    """Runs the project's code, with no network. It can write nothing that the fetcher reads."""
    source = copy_mount(settings.instance, BUILD_COPY.name, WORK_DIR)
    mounts = [source, _mount(settings, "fetched", FETCHED, read_only=True)]
    if is_fetch_over:
        mounts += [_mount(settings, "downloads", "/tmp")]
    else:
        downloads = _mount(settings, "downloads", DOWNLOADS, read_only=True)
        mounts += [downloads, Mount("volume", "", "/tmp")]
    return replace(_base_spec(settings, user), mounts=tuple(mounts))


def _base_spec(settings: Settings, user: str) -> ContainerSpec:
    limits = settings.policy.sandbox
    return ContainerSpec(
        instance=settings.instance,
        role=ROLE,
        image=settings.sandbox_image,
        command=("/bin/sh", "-c", SUPERVISOR_SCRIPT),
        user=user,
        network="none",
        environment={"HOME": HOME, "USER": "sandbox", "LANG": "C.UTF-8", "NO_COLOR": "1"},
        scratch={HOME: limits.scratch_mb},
        scratch_runs_programs=True,
        memory_mb=limits.memory_mb,
        cpus=limits.cpus,
        processes=limits.processes,
        file_mb=limits.file_mb,
        runtime=limits.runtime,
    )


def _join(spec: ContainerSpec, loopback: str) -> ContainerSpec:
    return replace(spec, network=f"container:{loopback}")


def _mount(settings: Settings, volume: str, target: str, read_only: bool = False) -> Mount:
    name = resource_name(settings.instance, volume)
    return Mount("volume", name, target, read_only, no_copy=not target.endswith("/tmp"))
