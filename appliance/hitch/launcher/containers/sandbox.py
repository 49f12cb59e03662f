"""The container in which one command runs, and the preview browser that can run beside it.

The pages that a preview shows are hostile, so its container holds nothing worth taking.
"""

from hitch.launcher.containers.services import PYTHON
from hitch.launcher.containers.spec import ContainerSpec, Mount
from hitch.policy.settings import Settings

VIEW = "/workspace"
IO = "/hitch/io"
HOME = "/home/sandbox"
# USER is for a uid that has no passwd entry.
ENVIRONMENT = {
    "HOME": HOME,
    "USER": "sandbox",
    "LOGNAME": "sandbox",
    "LANG": "C.UTF-8",
    "NO_COLOR": "1",
    "TERM": "dumb",
    # Git reports each of its commands to the bridge, which can then tell `git clean` from `rm`.
    "GIT_TRACE2_EVENT": f"{IO}/git-trace",
}

# Process 1. It needs nothing from the image but a shell, and it must not look into the view before
# `go`: the kernel would remember a file that the mask has yet to hide.
WAITER_SCRIPT = f"""
trap : INT
exec 3<>{IO}/go
read -r _ <&3
exec <{IO}/stdin 4>{IO}/stdout 5>{IO}/stderr 6>{IO}/status 7>{IO}/git-trace
echo started >&6
(exec >&4 2>&5 3>&- 4>&- 5>&- 6>&- 7>&-; . {IO}/request)
code=$?
kill -9 -1
for file in memory.events pids.events memory/memory.oom_control pids/pids.events; do
  while read -r event; do echo "${{file%%[./]*}} $event"; done <"/sys/fs/cgroup/$file"
done >&6
echo "exit $code" >&6
exec 4>&- 5>&- 6>&- 7>&-
read -r _ <&3
"""

# The FIFOs that drive a preview. A port would be open to the job, and so would an abstract socket.
PREVIEW_REQUESTS, PREVIEW_ANSWERS = "orders", "answers"
PREVIEW_MEMORY_MB = 1536

# The shell stays as process 1, and reaps what Chromium leaves behind.
_PREVIEW_SCRIPT = (
    f"{' '.join(PYTHON)} hitch.browser.preview"
    f" <{IO}/{PREVIEW_REQUESTS} >{IO}/{PREVIEW_ANSWERS}; exit"
)


def sandbox_spec(settings: Settings, user: str, view: Mount, io: Mount) -> ContainerSpec:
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
        # Nothing of the host's environment.
        environment=ENVIRONMENT,
        mounts=(view, io),
        scratch={"/tmp": limits.scratch_mb, HOME: limits.scratch_mb},
        # Compilers and test runners build programs in /tmp.
        scratch_runs_programs=True,
        memory_mb=limits.memory_mb,
        cpus=limits.cpus,
        processes=limits.processes,
        file_mb=limits.file_mb,
        runtime=limits.runtime,
    )


def overlay_mount(lower: list[str], upper: str, work: str) -> Mount:
    """Returns an overlay. `lower`, topmost first, is never written: changes go to `upper`."""
    # With userxattr the marks of a replaced folder can be read without a capability, and a changed
    # file is always copied whole.
    options = f"lowerdir={':'.join(lower)},upperdir={upper},workdir={work},userxattr,index=off"
    driver = {"type": "overlay", "device": "overlay", "o": f"{options},nosuid,nodev"}
    return Mount("volume", "", VIEW, driver_options=driver)


def copy_mount(folder: str) -> Mount:
    """Returns a folder that holds only what is permitted, for an engine that refuses overlays."""
    return Mount("volume", "", VIEW, driver_options=_bind_options(folder))


def io_mount(volume: str, folder: str) -> Mount:
    """Returns the mount of the request and the FIFOs. Only a named volume can be read-only."""
    return Mount("volume", volume, IO, read_only=True, driver_options=_bind_options(folder))


def _bind_options(folder: str) -> dict[str, str]:
    """Returns the options that bind a folder of the layers volume, by the engine's own path."""
    return {"type": "none", "device": folder, "o": "bind"}


def preview_spec(
    settings: Settings, image: str, user: str, sandbox: str, io: Mount
) -> ContainerSpec:
    """`sandbox` is the id of the job's container."""
    return ContainerSpec(
        instance=settings.instance,
        role="preview",
        image=image,
        command=("/bin/sh", "-c", _PREVIEW_SCRIPT),
        user=user,
        # The job's loopback, which is all the network that the job has. Not its files or processes.
        network=f"container:{sandbox}",
        environment={"HOME": "/tmp"},
        # Two FIFOs in a read-only folder. No workspace, no state, no socket, and no profile.
        mounts=(io,),
        # The empty profile, and Chromium's shared memory.
        scratch={"/tmp": 512},
        memory_mb=PREVIEW_MEMORY_MB,
        cpus=settings.policy.sandbox.cpus,
        processes=1024,
        # It runs the project's code, so it gets no weaker a runtime than commands do.
        runtime=settings.policy.sandbox.runtime,
    )
