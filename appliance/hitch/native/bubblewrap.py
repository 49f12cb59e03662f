"""The whole specification of a sandbox under bubblewrap."""

import resource
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from hitch.containers.sandbox import ENVIRONMENT, HOME, IO, VIEW, WAITER
from hitch.containers.spec import MB
from hitch.native.system import System
from hitch.policy.schema import SandboxPolicy

_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin:/usr/local/go/bin"


@dataclass(frozen=True)
class Own:
    """What is made for one sandbox alone."""

    name: str
    view: Path
    io: Path
    # Files for its /etc, and nodes for its /dev in place of the machine's.
    etc: tuple[Path, ...]
    devices: tuple[Path, ...]


def arguments(system: System, own: Own, limits: SandboxPolicy, seccomp: int) -> list[str]:
    """`seccomp` is a descriptor from which the filter can be read."""
    scratch = ("--perms", "1777", "--size", str(limits.scratch_mb * MB), "--tmpfs")
    return [
        # Each by name: --unshare-all would carry on without a user namespace.
        *("--unshare-user", "--unshare-ipc", "--unshare-uts", "--unshare-cgroup"),
        # Only its own loopback, and none of the machine's abstract sockets.
        "--unshare-net",
        # It sees no other process, and all of its own end with the waiting shell.
        *("--unshare-pid", "--as-pid-1"),
        # No sandbox outlives the bridge, and none can type into a terminal.
        *("--die-with-parent", "--new-session"),
        # No capability, even for root, and no new namespace in which to have some.
        *("--cap-drop", "ALL", "--disable-userns"),
        *("--seccomp", str(seccomp)),
        # Nothing of the host's environment, or its name.
        *("--clearenv", "--hostname", own.name),
        *_each(("--setenv", *pair) for pair in {**ENVIRONMENT, "PATH": _PATH}.items()),
        # The root starts empty. These are all of the machine's files that enter it.
        *_each(("--ro-bind", place, place) for place in system.shown),
        *_each(("--symlink", target, place) for place, target in system.links.items()),
        *_each(("--tmpfs", place, "--remount-ro", place) for place in system.covered_folders),
        *_each(("--ro-bind", "/dev/null", place) for place in system.covered_sockets),
        *_each(("--ro-bind", str(file), f"/etc/{file.name}") for file in own.etc),
        # Read-only: uid 0 needs no capability to write the kernel's settings in /proc/sys.
        *("--proc", "/proc", "--remount-ro", "/proc"),
        *("--dev", "/dev"),
        *_each(("--dev-bind", str(node), f"/dev/{node.name}") for node in own.devices),
        # With the view, the only places that can be written. Each has a size.
        *_each((*scratch, place) for place in ("/tmp", HOME, "/dev/shm")),
        *("--bind", str(own.view), VIEW),
        *("--ro-bind", str(own.io), IO),
        *("--remount-ro", "/dev", "--remount-ro", "/", "--chdir", "/"),
        *("--", "/bin/sh", "-c", WAITER),
    ]


def resource_limits(limits: SandboxPolicy) -> dict[int, int]:
    """As much as can be had without a control group."""
    return {
        resource.RLIMIT_CORE: 0,
        resource.RLIMIT_FSIZE: limits.file_mb * MB,
        # For each process. Not RLIMIT_AS: Node, Go and Java reserve far more than they use.
        resource.RLIMIT_DATA: limits.memory_mb * MB,
        # Counted within the sandbox's user namespace. The kernel exempts root.
        resource.RLIMIT_NPROC: limits.processes,
    }


def _each(groups: Iterable[tuple[str, ...]]) -> Iterable[str]:
    return chain.from_iterable(groups)
