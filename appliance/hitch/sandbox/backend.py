"""The interface between hitch and whatever runs its sandboxes. Files go in, and changes come out.

It assumes no shared disk. Every path here is on the bridge's side, and a sandbox gets nothing but
what these methods send it. A back end must guarantee the following.

1. Files. A sandbox holds a copy of the files that a scan has permitted, the filtered repository,
   the project's dependencies and its build output. A hidden file is never in it, whatever the owner
   makes or renames while it runs.
2. Isolation. A process has no network but a loopback, no privilege, and nothing of the host's
   environment. It runs within the limits of the policy, and as the owner or as a user who is not
   root. The loopback is its own, unless `SandboxSpec.loopback_of` names a sandbox whose servers
   it is to reach there. The two share nothing else.
3. No writes. A back end never writes to a workspace. What it reads out of a sandbox is untrusted,
   and only the gate may apply it.
4. Single use. A sandbox runs one process. It is destroyed, with everything that the process
   started, when its context ends, and also if the bridge dies.
5. Failing closed. If a sandbox cannot be had, or is lost, a method raises `sandbox_unavailable`
   or `OSError`. The command is never run elsewhere, or a second time.

`probe.py` checks the first three before any command runs. `local.py` is the back end for this
machine, `kubernetes/` is for a cluster, and `tests/sandbox/fake_backend.py` keeps files in memory.
"""

import threading
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Literal, Protocol

from hitch.common.errors import Code, HitchError
from hitch.git.filtered.cache import FilteredRepository
from hitch.launcher.containers.sandbox import IO
from hitch.launcher.protocol import IMAGE_NOT_BUILT, PROBE, SandboxActivity
from hitch.policy.schema import SandboxPolicy
from hitch.sandbox.git_trace import GitUse
from hitch.sandbox.output import CommandOutput
from hitch.snapshots.file_changes import UntrustedChange
from hitch.workspace.paths import WorkspacePath
from hitch.workspace.registry import Workspace
from hitch.workspace.scanning import Scan

# How often a running process's clock, disk use and controls are checked.
TICK_SECONDS = 0.1
MAX_UNREAD_BYTES = 4 * 1024 * 1024
# Inside a sandbox. What a process writes here goes to `ProcessSpec.on_message`.
MESSAGE_FILE = f"{IO}/status"

IsolationKind = Literal["container", "bubblewrap", "kubernetes"]


@dataclass(frozen=True)
class Guarantee:
    """A promise, and the facts that the probe's command must see if it holds."""

    name: str
    promise: str
    facts: Mapping[str, object]


NO_ROUTE = Guarantee("network", "there is no route out", {"routes": 0})


class SandboxBackend(Protocol):
    """Opens sandboxes. Any thread may call it."""

    # What isolates a process, as the owner is told.
    kind: IsolationKind
    # Whether `open` takes `SandboxSpec.loopback_of`.
    can_share_loopback: bool
    # Whether the owner's engine can reach a sandbox's loopback, as `hitch forward` needs.
    can_forward_ports: bool
    # A folder for the bridge's large temporary files, which `start` empties.
    scratch_folder: Path
    # A folder that can be opened as a project although it is no workspace, for the probe's files.
    probe_folder: Path

    def start(self) -> None:
        """Waits, for a limited time, until sandboxes can be opened. The bridge calls it once."""

    def list_guarantees(self, limits: SandboxPolicy) -> Iterable[Guarantee]:
        """Says how the network, the user and the limits show in the last sandbox opened."""

    def inspect(self, slot: str) -> SandboxActivity | None:
        """Lists what runs in the sandbox with this `ProcessControls.slot`, if it can tell soon."""

    def warm(self, spec: "SandboxSpec") -> None:
        """Prepares for the project's first command. It may do nothing."""

    def open(self, spec: "SandboxSpec") -> AbstractContextManager["Sandbox"]:
        """Returns a new sandbox that holds the permitted files, in the project's environment.

        The files are as they are after any wait for a sandbox: an edit that was saved before the
        call is in it, and a file that a rule hides by then is not.
        """


class Sandbox(Protocol):
    """One open sandbox, for one thread."""

    # The permitted files that its process, or a session's latest step, started from.
    scan: Scan

    def start(self, process: "ProcessSpec") -> "SandboxProcess":
        """Starts the sandbox's one process. No shell interprets its arguments."""

    def sync_from_workspace(self) -> None:
        """Sends in what has changed in the project, while the process runs.

        It leaves alone a file that the process has changed, until that change has been read out.
        After that, it takes back a change that was not applied. It raises `HiddenFileError` if
        policy now hides a file that was sent in. For a command it is called often, and may skip
        a turn; for a session it may not.
        """

    def read_changes(self) -> AbstractContextManager["SandboxChanges"]:
        """Returns what the process has changed, except in its dependencies.

        The contents must hold still until the context ends, even if the process is still running.
        For a command it raises `HiddenFileError` as `sync_from_workspace` does.
        """

    def check_alive(self) -> None:
        """Raises if the sandbox was lost, since what has been read from it may be incomplete."""

    def keep_build_output(
        self,
        changes: Sequence[UntrustedChange],
        output: Sequence[UntrustedChange],
        touched: Sequence[UntrustedChange],
    ) -> bool:
        """Keeps `output` for the project's later sandboxes, and drops what `changes` replace.

        They also get the new times of the `touched` files, which a build tool compares with its
        output's. It is called inside `read_changes`, after the gate has written, so it must not
        raise. It returns False if all build output had to be dropped for lack of room.
        """


class HiddenFileError(Exception):
    """Policy now hides a file that a running process may have read."""


class SandboxProcess(Protocol):
    """A running process. Its input and output move only during calls to these methods."""

    # Where its output goes. A session replaces it between cells.
    output: CommandOutput

    def advance(self, seconds: float) -> "ExitStatus | None":
        """Moves input and output for up to `seconds`. Returns None while the process runs.

        It kills a process that was stopped or is over a limit. Once it has returned a status,
        nothing that the process started is still running.
        """

    def send_input(self) -> None:
        """Sends as much of the unread input as the process will take, without blocking."""

    def read_output(self) -> None:
        """Adds the output that is waiting to `output`, without blocking."""

    def kill(self, limit: "SandboxLimit | None") -> "ExitStatus":
        """Kills everything in the sandbox, and returns once it is dead."""


@dataclass(frozen=True)
class SandboxSpec:
    """The files and the environment of a sandbox.

    The environment is the image and limits of the workspace's policy, with the dependencies last
    built for `project`. A caller can name no image, mount or flag.
    """

    workspace: Workspace
    project: WorkspacePath
    # A folder of permitted files to send in place of the project's, without its build output.
    commit_folder: Path | None = None
    # Whether changes will be read while the process runs.
    is_session: bool = False
    # Whether other commands are likely to run beside it.
    is_long_lived: bool = False
    # The `ProcessControls.slot` of an open sandbox, whose loopback this one shares. It goes on
    # running, and keeps the loopback, when that sandbox is destroyed.
    loopback_of: str | None = None

    @property
    def is_probe(self) -> bool:
        """The probe closes its workspace afterwards, so nothing may be kept for it."""
        return self.project.location == str(PROBE)


@dataclass(frozen=True)
class ProcessSpec:
    argv: Sequence[str]
    # Relative to the project.
    cwd: str
    timeout_seconds: float
    output: CommandOutput
    controls: "ProcessControls"
    on_message: Callable[[bytes], None] = lambda untrusted: None


class SandboxLimit(StrEnum):
    """A limit that ended a process. Its value is the policy key or the argument that sets it."""

    TIME = "timeout_ms"
    MEMORY = "memory_mb"
    PROCESSES = "processes"
    FILE = "file_mb"
    DISK = "disk_mb"


@dataclass(frozen=True)
class ExitStatus:
    # None if the process was killed from outside.
    exit_code: int | None
    limit: SandboxLimit | None = None

    @property
    def is_stopped(self) -> bool:
        return self.exit_code is None and self.limit is None


@dataclass(frozen=True)
class SandboxChanges:
    # Each folder comes before its entries. Changes inside .git are included.
    untrusted_files: Sequence[UntrustedChange]
    untrusted_git_use: GitUse
    # The repository that was sent in.
    repository: FilteredRepository


class ProcessControls:
    """Lets other threads write to a process's stdin, or stop it."""

    def __init__(self, stdin: str = "", is_open: bool = False) -> None:
        self.is_stopped = False
        # Whether more input may come.
        self.is_open = is_open
        self.written_at = 0.0
        # The back end's name for the sandbox, once the process has started.
        self.slot: str | None = None
        self._lock = threading.Lock()
        self._unread = bytearray(stdin.encode())

    @property
    def has_unread(self) -> bool:
        return bool(self._unread)

    @property
    def is_exhausted(self) -> bool:
        with self._lock:
            return not (self.is_open or self._unread)

    def stop(self) -> None:
        self.is_stopped = True

    def write(self, text: str | bytes) -> None:
        data = text.encode() if isinstance(text, str) else text
        with self._lock:
            if not self.is_open:
                hint = "To write to a command, start it with interactive=true."
                raise HitchError(Code.INVALID_ARGUMENTS, "This job's stdin is closed.", hint)
            if len(self._unread) + len(data) > MAX_UNREAD_BYTES:
                message = f"The job would have over {MAX_UNREAD_BYTES:,} bytes of unread input."
                raise HitchError(Code.BUSY, message, "Wait until it has read more, or stop it.")
            self._unread += data
            self.written_at = time.monotonic()

    def close(self) -> None:
        with self._lock:
            self.is_open = False

    def send_unread(self, write: Callable[[bytearray], int]) -> None:
        """Offers the unread input to `write`, which returns how many bytes it took."""
        with self._lock:
            del self._unread[: write(self._unread)]


def sandbox_unavailable(problem: str) -> HitchError:
    hint = "Commands run nowhere else. Try once more; then the owner should run `hitch up`."
    if IMAGE_NOT_BUILT in problem:
        hint = "Read, search and patch meanwhile. If this lasts, the owner should run `hitch up`."
    return HitchError(
        Code.SANDBOX_UNAVAILABLE,
        f"No sandbox: {problem.rstrip('.')}.",
        hint,
    )
