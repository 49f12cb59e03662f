"""The system calls that no namespace confines, as a filter for bubblewrap to load."""

import errno
import struct
from dataclasses import dataclass

from hitch.launcher.projects import Refused


@dataclass(frozen=True)
class _Machine:
    audit_arch: int
    socket: int
    # Its column in `_DENIED`.
    column: int


_MACHINES = {"x86_64": _Machine(0xC000003E, 41, 0), "aarch64": _Machine(0xC00000B7, 198, 1)}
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
# A virtual machine's line to its host, as in WSL2. A network namespace does not cut it.
_AF_VSOCK = 40
# From here on, x86-64 numbers the same calls again.
_X32 = 0x40000000

# Classic BPF: its instructions, the fields of `seccomp_data`, and the verdicts.
_LOAD, _IF_EQUAL, _IF_AT_LEAST, _RETURN = 0x20, 0x15, 0x35, 0x06
_NUMBER, _ARCH, _FIRST_ARGUMENT = 0, 4, 16
_ALLOW, _DENY = 0x7FFF0000, 0x00050000 | errno.EPERM


def program(machine_name: str) -> bytes:
    if not (machine := _MACHINES.get(machine_name)):
        raise Refused(f"hitch has no system call filter for {machine_name}")
    deny = _step(_RETURN, _DENY)
    steps = [
        # A 32-bit call has another number, so none is let through.
        *(_step(_LOAD, _ARCH), _step(_IF_EQUAL, machine.audit_arch, skip_if=1), deny),
        *(_step(_LOAD, _NUMBER), _step(_IF_AT_LEAST, _X32, skip_unless=1), deny),
        *(_step(_IF_EQUAL, n[machine.column], skip_unless=1) + deny for n in _DENIED.values()),
        _step(_IF_EQUAL, machine.socket, skip_unless=3),
        *(_step(_LOAD, _FIRST_ARGUMENT), _step(_IF_EQUAL, _AF_VSOCK, skip_unless=1), deny),
        _step(_RETURN, _ALLOW),
    ]
    return b"".join(steps)


def _step(code: int, value: int, skip_if: int = 0, skip_unless: int = 0) -> bytes:
    return struct.pack("=HBBI", code, skip_if, skip_unless, value)
