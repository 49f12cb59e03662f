"""The container in which one command runs, and those that can run beside it on its loopback.

The pages that a preview shows are hostile, so its container holds nothing worth taking.
"""

from collections.abc import Callable
from dataclasses import replace

from hitch.common.locations import COPIES
from hitch.launcher.containers.services import PYTHON, copy_mount, list_copy_mounts, resource_name
from hitch.launcher.containers.spec import ContainerSpec, Mount
from hitch.policy.settings import Settings

WORK_DIR = "/workspace"
IO = "/hitch/io"
# A file in `IO`, under `sandbox.runtime`: the memory and process limits that the engine measures.
HOST_LIMITS = "limits"
HOME = "/home/sandbox"
USER = HOSTNAME = "sandbox"
HOSTS_FILE = f"127.0.0.1 localhost\n127.0.1.1 {HOSTNAME}\n::1 localhost\n"
# glibc stops at the hosts file, so an unknown name is "not found", as tests expect, and no "try
# again". c-ares reads this too, and without `dns` would not ask even a test's own name server.
NSSWITCH_FILE = "passwd: files\ngroup: files\nhosts: files [NOTFOUND=return] dns\n"
ZONEINFO = "/usr/share/zoneinfo"
SCRATCH_FOLDERS = ("/tmp", HOME, "/dev/shm")
OPEN_FILES = 65536
_ENVIRONMENT = {
    "HOME": HOME,
    "USER": USER,
    "LOGNAME": USER,
    "LANG": "C.UTF-8",
    "TERM": "xterm",
    # Python would hold back its output, since that goes to a pipe. By this value, a project's
    # environment knows not to pass it on to a test's subprocesses.
    "PYTHONUNBUFFERED": "hitch",
    # Git reports each of its commands to the bridge, which can then tell `git clean` from `rm`.
    "GIT_TRACE2_EVENT": f"{IO}/git-trace",
}

# Process 1. It needs nothing from the image but a shell. Its child, forked ahead to save time, runs
# the request if it reads "run" from `go`. Afterwards process 1 waits for one more line, so that the
# engine's clean-up does not delay the reply.
#
# Its descriptors are FIFOs: 3 is `go`, 4 stdout, 5 stderr, 6 status, and 7 git's trace. It holds
# them open, so that the bridge reads to their end only once it closes them. `kill -9 -1` first ends
# every other process, so nothing writes while the bridge reads the changes. The loop reports
# whether a limit was hit.
WAITER_SCRIPT = f"""
trap : INT
umask 022
ulimit -Sn {OPEN_FILES} || ulimit -Sn "$(ulimit -Hn)"
exec 2>/dev/null 4<>{IO}/stdout 5<>{IO}/stderr 6<>{IO}/status 7<>{IO}/git-trace 3<>{IO}/go
(
  exec >{IO}/stdout 2>{IO}/stderr 4>&- 5>&- 7>&-
  read -r order <&3
  [ "$order" = run ] || exit
  exec <{IO}/stdin
  echo started >&6
  exec 3>&- 6>&-
  . {IO}/request
)
code=$?
kill -9 -1
report=
for file in memory.events pids.events memory/memory.oom_control pids/pids.events; do
  while read -r event; do report="$report${{file%%[./]*}} $event
"; done <"/sys/fs/cgroup/$file"
done
echo "${{report}}exit $code" >&6
exec 4>&- 5>&- 6>&- 7>&-
read -r _ <&3
"""

# The FIFOs that drive a preview or a display. The job could open a port or an abstract socket.
PREVIEW_REQUESTS, PREVIEW_ANSWERS = "orders", "answers"
PREVIEW_MEMORY_MB = 1536
DISPLAY_MEMORY_MB = 512

# The type of `preview_spec` and `display_spec`.
SpecifyBeside = Callable[[Settings, str, str, str, tuple[Mount, ...]], ContainerSpec]


def sandbox_environment(settings: Settings) -> dict[str, str]:
    zone = settings.host.time_zone
    return _ENVIRONMENT | ({"TZ": zone.name} if zone else {})


def sandbox_container_spec(
    settings: Settings, user: str, copy: int, own_files: tuple[Mount, ...]
) -> ContainerSpec:
    """Returns the image, flags and mounts of the container in which a command runs.

    `own_files` are its FIFOs and system files, from the launcher's volume.
    """
    limits = settings.policy.sandbox
    return ContainerSpec(
        instance=settings.instance,
        role="sandbox",
        image=settings.sandbox_image,
        command=("/bin/sh", "-c", WAITER_SCRIPT),
        # What it makes belongs to the owner, and it can read no more than the owner can.
        user=user,
        # Only its own loopback.
        network="none",
        # gVisor would leave the loopback down.
        skips_network_setup=not limits.runtime,
        hostname=HOSTNAME,
        # Nothing of the host's environment.
        environment=sandbox_environment(settings),
        mounts=(copy_mount(settings.instance, str(copy), WORK_DIR), *own_files),
        scratch=dict.fromkeys(SCRATCH_FOLDERS, limits.scratch_mb),
        # Compilers and test runners build programs in /tmp.
        scratch_runs_programs=True,
        memory_mb=limits.memory_mb,
        cpus=limits.cpus,
        processes=limits.processes,
        file_mb=limits.file_mb,
        runtime=limits.runtime,
    )


def sandbox_name(instance: str, slot: str) -> str:
    """Returns the name of a slot's container, by which `hitch forward` finds it."""
    return resource_name(instance, f"sandbox-{slot}")


def share_loopback(spec: ContainerSpec, sandbox: str) -> ContainerSpec:
    """Gives `spec` the loopback of the container `sandbox`, which has no other network."""
    # The host's name comes with the network. Skipping the set-up would make a new loopback.
    return replace(spec, network=f"container:{sandbox}", skips_network_setup=False, hostname=None)


def relay_spec(settings: Settings, image: str, user: str, sandbox: str, port: int) -> ContainerSpec:
    """Specifies the far end of `hitch forward`. `sandbox` is the id of the job's container."""
    return ContainerSpec(
        instance=settings.instance,
        role="relay",
        # hitch's own image, so the job's needs no program.
        image=image,
        command=(*PYTHON, "hitch.sandbox.relay", str(port)),
        user=user,
        # The job's loopback, on which it does not listen. It has no mount.
        network=f"container:{sandbox}",
        # Its streams are its only link to the host. They close however `hitch forward` ends.
        is_attached=True,
        memory_mb=128,
        cpus=1,
        processes=256,
        runtime=settings.policy.sandbox.runtime,
    )


def setup_spec(settings: Settings, user: str) -> ContainerSpec:
    """Specifies a container that is never started, through which the engine reads and writes."""
    return ContainerSpec(
        instance=settings.instance,
        # With this role it is removed like any sandbox, if the launcher is killed meanwhile.
        role="sandbox",
        image=settings.sandbox_image,
        command=("/bin/sh",),
        user=user,
        # The root is read-only, so an archive needs a volume above the copies to be unpacked in.
        mounts=(Mount("volume", "", str(COPIES)), *list_copy_mounts(settings)),
        memory_mb=32,
        cpus=1,
        processes=16,
    )


def preview_spec(
    settings: Settings, image: str, user: str, sandbox: str, own_files: tuple[Mount, ...]
) -> ContainerSpec:
    """`sandbox` is the id of the job's container."""
    return ContainerSpec(
        instance=settings.instance,
        role="preview",
        image=image,
        command=_run_on_fifos("hitch.browser.preview"),
        user=user,
        # The job's loopback, which is all the network that the job has. Not its files or processes.
        network=f"container:{sandbox}",
        environment={"HOME": "/tmp"},
        # Two FIFOs and /etc/hosts. No workspace, no state, no socket, and no profile.
        mounts=own_files,
        # The empty profile, and Chromium's shared memory.
        scratch={"/tmp": 512},
        memory_mb=PREVIEW_MEMORY_MB,
        cpus=settings.policy.sandbox.cpus,
        processes=1024,
        # It runs the project's code, so it gets no weaker a runtime than commands do.
        runtime=settings.policy.sandbox.runtime,
    )


def display_spec(
    settings: Settings, image: str, user: str, sandbox: str, own_files: tuple[Mount, ...]
) -> ContainerSpec:
    """Specifies a job's X server. It is confined like a preview, since the job is its client."""
    return replace(
        preview_spec(settings, image, user, sandbox, own_files),
        role="display",
        command=_run_on_fifos("hitch.browser.desktop"),
        scratch={"/tmp": 32},
        memory_mb=DISPLAY_MEMORY_MB,
        processes=128,
    )


def _run_on_fifos(module: str) -> tuple[str, ...]:
    # The shell stays as process 1, and reaps what the module's programs leave behind.
    streams = f"<{IO}/{PREVIEW_REQUESTS} >{IO}/{PREVIEW_ANSWERS}"
    return ("/bin/sh", "-c", f"{' '.join(PYTHON)} {module} {streams}; exit")
