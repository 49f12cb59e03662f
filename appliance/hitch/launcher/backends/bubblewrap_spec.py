"""The whole specification of a sandbox under bubblewrap.

That is its flags and limits, the system folders that it sees, and a filter for the system calls
that no namespace confines.
"""

import errno
import os
import resource
import struct
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import chain
from pathlib import Path, PurePosixPath

from hitch.launcher.backends.base import LaunchRefused
from hitch.launcher.containers.sandbox import (
    HOSTNAME,
    IO,
    SCRATCH_FOLDERS,
    WAITER_SCRIPT,
    WORK_DIR,
    sandbox_environment,
)
from hitch.launcher.containers.spec import MB
from hitch.policy.schema import SandboxPolicy
from hitch.policy.settings import Settings

_KINDS = ("bin", "sbin", "lib", "lib32", "lib64", "libx32", "libexec", "include", "share")
# Not /usr or /usr/local as a whole, and not /opt: people keep source, settings and data there.
_PROGRAMS = (
    *(f"{top}/{kind}" for top in ("", "/usr", "/usr/local") for kind in _KINDS),
    "/usr/local/go",
)
# What the loader, Debian's alternatives and the standard libraries read. None holds a secret.
_ETC = ("ld.so.cache", "alternatives", "mime.types", "protocols", "services", "os-release")

_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin:/usr/local/go/bin"

# Each system call's number on x86-64, and on ARM64.
_DENIED = {
    # The owner's keyrings, with their Kerberos tickets and disk keys.
    "add_key": (248, 217),
    "request_key": (249, 218),
    "keyctl": (250, 219),
    # With these a command could take over process 1, and so outlive the bridge.
    "ptrace": (101, 117),
    "process_vm_writev": (311, 271),
    # The kernel's log.
    "syslog": (103, 116),
    # A ring opens sockets behind this filter's back.
    "io_uring_setup": (425, 425),
    # The usual ways into the kernel. Docker denies them too.
    "bpf": (321, 280),
    "perf_event_open": (298, 241),
    "userfaultfd": (323, 282),
}
# A virtual machine's channel to its host, as in WSL2. A network namespace does not cut it.
_AF_VSOCK = 40
# From here on, x86-64 numbers the same calls again.
_X32 = 0x40000000

# Classic BPF: its instructions, the fields of `seccomp_data`, and the verdicts.
_LOAD, _IF_EQUAL, _IF_AT_LEAST, _RETURN = 0x20, 0x15, 0x35, 0x06
_NUMBER, _ARCH, _FIRST_ARGUMENT = 0, 4, 16
_ALLOW, _DENY = 0x7FFF0000, 0x00050000 | errno.EPERM


@dataclass(frozen=True)
class RootFiles:
    """The files that are made for one sandbox alone."""

    copy: Path
    io: Path
    # Files for its /etc, and nodes for its /dev in place of the machine's.
    etc: Mapping[str, Path]
    devices: tuple[Path, ...]


@dataclass(frozen=True)
class SystemFolders:
    """What a sandbox sees of the machine: programs, and nothing that the owner keeps."""

    shown: tuple[str, ...]
    # Place to target, as for a /bin that leads to /usr/bin.
    links: Mapping[str, str]
    # The owner's folders, and sockets, that lie inside what is shown.
    covered_folders: tuple[str, ...]
    covered_sockets: tuple[str, ...]


def bubblewrap_arguments(
    system: SystemFolders, files: RootFiles, settings: Settings, seccomp: int
) -> list[str]:
    """`seccomp` is a descriptor from which the filter can be read."""
    limits, environment = settings.policy.sandbox, sandbox_environment(settings) | {"PATH": _PATH}
    scratch = ("--perms", "1777", "--size", str(limits.scratch_mb * MB), "--tmpfs")
    return [
        # Each is named, since --unshare-all would carry on without a user namespace.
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
        *("--clearenv", "--hostname", HOSTNAME),
        *_flatten(("--setenv", *pair) for pair in environment.items()),
        # The root starts empty. These are all of the machine's files that enter it.
        *_flatten(("--ro-bind", place, place) for place in system.shown),
        *_flatten(("--symlink", target, place) for place, target in system.links.items()),
        *_flatten(("--tmpfs", place, "--remount-ro", place) for place in system.covered_folders),
        *_flatten(("--ro-bind", "/dev/null", place) for place in system.covered_sockets),
        *_flatten(("--ro-bind", str(file), place) for place, file in files.etc.items()),
        # Read-only: uid 0 needs no capability to write the kernel's settings in /proc/sys.
        *("--proc", "/proc", "--remount-ro", "/proc"),
        *("--dev", "/dev"),
        *_flatten(("--dev-bind", str(node), f"/dev/{node.name}") for node in files.devices),
        # With the working copy, the only places that can be written. Each has a size.
        *_flatten((*scratch, place) for place in SCRATCH_FOLDERS),
        *("--bind", str(files.copy), WORK_DIR),
        *("--ro-bind", str(files.io), IO),
        *("--remount-ro", "/dev", "--remount-ro", "/", "--chdir", "/"),
        *("--", "/bin/sh", "-c", WAITER_SCRIPT),
    ]


def resource_limits(limits: SandboxPolicy) -> dict[int, int]:
    """Returns the limits that can be enforced without a control group."""
    return {
        resource.RLIMIT_CORE: 0,
        resource.RLIMIT_FSIZE: limits.file_mb * MB,
        # For each process. Not RLIMIT_AS: Node, Go and Java reserve far more than they use.
        resource.RLIMIT_DATA: limits.memory_mb * MB,
        # Counted within the sandbox's user namespace. The kernel exempts root.
        resource.RLIMIT_NPROC: limits.processes,
    }


def _flatten(groups: Iterable[tuple[str, ...]]) -> Iterable[str]:
    return chain.from_iterable(groups)


def find_system_folders(settings: Settings) -> SystemFolders:
    """Lists them as they are now. A link is shown as a link, so it cannot bring in its target."""
    links = {place: os.readlink(place) for place in _PROGRAMS if os.path.islink(place)}
    private = sorted(set(_list_private_folders(settings)))
    real = (p for p in _PROGRAMS if os.path.isdir(p) and os.path.realpath(p) == p)
    programs = [place for place in real if not _is_within(place, private)]
    etc = [place for name in _ETC if os.path.exists(place := f"/etc/{name}")]
    inside = [place for place in private if _is_within(place, programs) and os.path.isdir(place)]
    outermost = [place for place in inside if not _is_within(os.path.dirname(place), inside)]
    sockets = {s for s in _bound_sockets() if _is_within(s, programs) and not _is_within(s, inside)}
    return SystemFolders((*programs, *etc), links, tuple(outermost), tuple(sorted(sockets)))


def _list_private_folders(settings: Settings) -> Iterator[str]:
    yield from settings.host.private
    # A service account's home may be / itself.
    if settings.host.home and settings.host.home != "/":
        yield settings.host.home
    for workspace in settings.workspaces:
        yield from (workspace.root, *workspace.git_folders)


def _bound_sockets() -> Iterator[str]:
    """Yields the machine's Unix sockets, since a read-only mount does not stop a connection."""
    for line in Path("/proc/net/unix").read_bytes().splitlines():
        path = os.fsdecode(b"".join(line.split(maxsplit=7)[7:]))
        if path.startswith("/") and os.path.exists(path):
            yield os.path.realpath(path)


def _is_within(path: str, folders: Iterable[str]) -> bool:
    return any(PurePosixPath(path).is_relative_to(folder) for folder in folders)


@dataclass(frozen=True)
class _Architecture:
    audit_arch: int
    socket: int
    # Its column in `_DENIED`.
    column: int


_MACHINES = {
    "x86_64": _Architecture(0xC000003E, 41, 0),
    "aarch64": _Architecture(0xC00000B7, 198, 1),
}


def seccomp_filter(machine_name: str) -> bytes:
    """Returns the BPF program for bubblewrap to load."""
    if not (machine := _MACHINES.get(machine_name)):
        raise LaunchRefused(f"hitch has no system call filter for {machine_name}")
    deny = _instruction(_RETURN, _DENY)
    steps = [
        # A 32-bit call has another number, so none is let through.
        *(_instruction(_LOAD, _ARCH), _instruction(_IF_EQUAL, machine.audit_arch, skip_if=1), deny),
        *(_instruction(_LOAD, _NUMBER), _instruction(_IF_AT_LEAST, _X32, skip_unless=1), deny),
        *(
            _instruction(_IF_EQUAL, n[machine.column], skip_unless=1) + deny
            for n in _DENIED.values()
        ),
        _instruction(_IF_EQUAL, machine.socket, skip_unless=3),
        *(
            _instruction(_LOAD, _FIRST_ARGUMENT),
            _instruction(_IF_EQUAL, _AF_VSOCK, skip_unless=1),
            deny,
        ),
        _instruction(_RETURN, _ALLOW),
    ]
    return b"".join(steps)


def _instruction(code: int, value: int, skip_if: int = 0, skip_unless: int = 0) -> bytes:
    return struct.pack("=HBBI", code, skip_if, skip_unless, value)
