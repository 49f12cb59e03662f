"""MERGED: write one docstring for this file.

What can be done to a command from outside while it runs: feeding it, and stopping it.

Asking the launcher for a sandbox.

Handing one command to a waiting container, and seeing it to its end.
"""

import json
import os
import re
import select
import shlex
import signal
import socket
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

from pydantic import TypeAdapter

from hitch.common.errors import Code, HitchError
from hitch.launcher.containers.sandbox import VIEW
from hitch.launcher.protocol import (
    COPIES,
    KILL,
    MAX_MESSAGE_BYTES,
    SOCKET,
    LaunchDenial,
    Lease,
    LeaseRequest,
    Slot,
)
from hitch.policy.schema import View
from hitch.sandbox.git_trace import GitTrace
from hitch.sandbox.output import CommandOutput, StreamBuffer, StreamName
from hitch.views.disk import DiskWatch
from hitch.workspace.paths import WorkspacePath
from hitch.workspace.registry import Workspace

MAX_UNREAD_BYTES = 4 * 1024 * 1024


class ProcessControls:
    def __init__(self, stdin: str = "", is_open: bool = False) -> None:
        self.is_stopped = False
        # Whether more input may come.
        self.is_open = is_open
        self.written_at = 0.0
        # The launcher's name for its sandbox, once the command has been handed over.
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

    def write(self, text: str) -> None:
        data = text.encode()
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

    def feed(self, descriptor: int) -> None:
        """Write as much as it takes without blocking."""
        with self._lock, suppress(BlockingIOError):
            del self._unread[: os.write(descriptor, self._unread)]


ANSWER_SECONDS = 40

_ANSWER: TypeAdapter[Lease | LaunchDenial] = TypeAdapter(Lease | LaunchDenial)


@dataclass(frozen=True)
class LeasedSandbox:
    slot: Slot
    connection: socket.socket
    generation: str | None
    # The folder that it sees, in the copy view.
    copy: Path | None

    def kill(self) -> None:
        """Returns once the container is dead."""
        self.connection.sendall(KILL)
        self.connection.recv(len(KILL))

    def confirm(self) -> None:
        """A launcher that starts afresh clears the slots, so one read since may be incomplete."""
        watch = select.poll()
        watch.register(self.connection, select.POLLIN)
        if watch.poll(0):
            raise sandbox_unavailable(
                "the launcher stopped while the command ran, and nothing was kept"
            )


@contextmanager
def lease_sandbox(
    workspace: Workspace, project: WorkspacePath, view: View
) -> Iterator[LeasedSandbox]:
    """The sandbox is removed when this ends, and also if the bridge dies."""
    # An engine that mounts overlays may still refuse one on this project's file system.
    views = dict.fromkeys([view, View.COPY] if workspace.policy.sandbox.view == "auto" else [view])
    problems = []
    for each in views:
        with socket.socket(socket.AF_UNIX) as connection:
            request = LeaseRequest(workspace=workspace.id, project=project.parts, view=each)
            answer = _ask(connection, request)
            if isinstance(answer, Lease):
                yield _leased(answer, project, connection)
                return
            problems.append(answer.problem)
    raise sandbox_unavailable(problems[0])


def _leased(answer: Lease, project: WorkspacePath, connection: socket.socket) -> LeasedSandbox:
    with project.folder() as folder:
        if os.fstat(folder).st_ino != answer.project_inode:
            raise sandbox_unavailable(f"the launcher sees another folder at {project.location}")
    copy = COPIES / answer.copy_name if answer.copy_name else None
    return LeasedSandbox(Slot(answer.slot), connection, answer.generation, copy)


def is_launcher_up() -> bool:
    with socket.socket(socket.AF_UNIX) as connection:
        return connection.connect_ex(str(SOCKET)) == 0


def sandbox_unavailable(problem: str) -> HitchError:
    return HitchError(
        Code.SANDBOX_UNAVAILABLE,
        f"No sandbox: {problem.rstrip('.')}.",
        "Commands run nowhere else. Try once more; then the owner should run `hitch up`.",
    )


def _ask(connection: socket.socket, request: LeaseRequest) -> Lease | LaunchDenial:
    try:
        connection.settimeout(ANSWER_SECONDS)
        connection.connect(str(SOCKET))
        connection.sendall(json.dumps(request.model_dump()).encode() + b"\n")
        with connection.makefile("rb") as stream:
            return _ANSWER.validate_python(json.loads(stream.readline(MAX_MESSAGE_BYTES)))
    except (OSError, ValueError) as error:
        raise sandbox_unavailable("the launcher does not answer") from error


# How often the clock, the disk and the controls are looked at.
TICK_SECONDS = 0.1
_BLOCK = 256 * 1024


class SandboxLimit(StrEnum):
    """Each is the policy key, or the argument, that sets it."""

    TIME = "timeout_ms"
    MEMORY = "memory_mb"
    PROCESSES = "processes"
    FILE = "file_mb"
    DISK = "disk_mb"


@dataclass(frozen=True)
class ExitStatus:
    # None when it was killed from outside.
    exit_code: int | None
    limit: SandboxLimit | None = None

    @property
    def is_stopped(self) -> bool:
        return self.exit_code is None and self.limit is None


def request_script(preamble: str, argv: Sequence[str], cwd: str) -> bytes:
    """Every word is quoted, so the waiting shell interprets none of them."""
    place = shlex.quote(f"{VIEW}/{cwd}")
    return os.fsencode(f"{preamble}\ncd {place} && exec {shlex.join(argv)}\n")


class SandboxProcess:
    def __init__(
        self, sandbox: LeasedSandbox, output: CommandOutput, controls: ProcessControls
    ) -> None:
        self.output = output
        self.git_trace = GitTrace()
        # Hears the status too, where a resident program has more to say than how it ended.
        self.listener: Callable[[bytes], None] = lambda _: None
        self._sandbox = sandbox
        self._controls = controls
        self._untrusted_status = StreamBuffer()
        self._sinks: dict[str, Callable[[bytes], None]] = {
            "stdout": lambda data: self.output.add(StreamName.STDOUT, data),
            "stderr": lambda data: self.output.add(StreamName.STDERR, data),
            "status": self._hear,
            "git-trace": self.git_trace.add,
        }
        self._reading: dict[int, Callable[[bytes], None]] = {}
        self._stdin: int | None = None
        self._poll = select.poll()

    def run(self, script: bytes, disk: DiskWatch, seconds: float) -> ExitStatus:
        with self.started(script, disk, seconds):
            while not (ending := self.advance(TICK_SECONDS)):
                pass
            return ending

    @contextmanager
    def started(self, script: bytes, disk: DiskWatch, seconds: float) -> Iterator[None]:
        with ExitStack() as self._descriptors, ExitStack() as self._stdin_open:
            self._start(script)
            self._disk, now = disk, time.monotonic()
            self._deadline, self._next_look = now + seconds, now + TICK_SECONDS
            yield

    def advance(self, seconds: float) -> ExitStatus | None:
        """Wait up to `seconds` for something to move. None while the command goes on."""
        if not (self._reading and self._pump(seconds)):
            # Whoever stopped it just before its end does not want its changes either.
            if self._controls.is_stopped:
                return self.kill(None)
            return _ending(self._untrusted_status.excerpt(4096).text)
        if (now := time.monotonic()) < self._next_look:
            return None
        self._next_look = now + TICK_SECONDS
        self._sandbox.confirm()
        if self._controls.is_stopped:
            return self.kill(None)
        if now >= self._deadline:
            return self.kill(SandboxLimit.TIME)
        return self.kill(SandboxLimit.DISK) if self._disk.is_exceeded() else None

    def feed(self) -> None:
        # Input that is closed before the shell has opened it would be lost.
        if self._stdin is None or not self._untrusted_status.size:
            return
        self._controls.feed(self._stdin)
        self._poll.register(self._stdin, select.POLLOUT if self._controls.has_unread else 0)
        if self._controls.is_exhausted:
            self._poll.unregister(self._stdin)
            self._stdin = None
            self._stdin_open.close()

    def drain(self) -> None:
        for descriptor in list(self._reading):
            self._read(descriptor)

    def kill(self, limit: SandboxLimit | None) -> ExitStatus:
        self._sandbox.kill()
        self.drain()
        return ExitStatus(None, limit)

    def _start(self, script: bytes) -> None:
        if self._controls.is_exhausted:
            # Given a pipe, even an empty one, ripgrep and others read it instead of the files.
            script = b"exec </dev/null\n" + script
        (self._sandbox.slot.io / "request").write_bytes(script)
        for name, sink in self._sinks.items():
            descriptor = self._open(name, os.O_RDONLY, self._descriptors)
            self._reading[descriptor] = sink
            self._poll.register(descriptor, select.POLLIN)
        # For reading too, as nobody else has it open yet.
        self._stdin = self._open("stdin", os.O_RDWR, self._stdin_open)
        self._go = self._open("go", os.O_WRONLY, self._descriptors)
        # This end reports an error once process 1 is gone.
        self._poll.register(self._go, 0)
        os.write(self._go, b"\n")
        self._controls.slot = self._sandbox.slot.name

    def _open(self, name: str, flags: int, stack: ExitStack) -> int:
        descriptor = os.open(self._sandbox.slot.io / name, flags | os.O_NONBLOCK)
        stack.callback(os.close, descriptor)
        return descriptor

    def _pump(self, seconds: float) -> bool:
        """Move what can be moved. False once the container is dead and nothing is left to read."""
        ready = [descriptor for descriptor, _ in self._poll.poll(seconds * 1000)]
        for descriptor in ready:
            if descriptor in self._reading:
                self._read(descriptor)
        self.feed()
        return ready != [self._go]

    def _read(self, descriptor: int) -> None:
        with suppress(BlockingIOError):
            if data := os.read(descriptor, _BLOCK):
                self._reading[descriptor](data)
            else:
                self._poll.unregister(descriptor)
                del self._reading[descriptor]

    def _hear(self, untrusted: bytes) -> None:
        self._untrusted_status.add(untrusted)
        self.listener(untrusted)


def _ending(untrusted_status: str) -> ExitStatus:
    """A command can forge this report, but only about itself."""
    if not (found := re.search(r"^exit (\d{1,3})$", untrusted_status, re.M | re.A)):
        raise sandbox_unavailable("the container died while the command ran, and nothing was kept")
    code = int(found[1])
    if re.search(r"^memory oom_kill [1-9]", untrusted_status, re.M):
        return ExitStatus(code, SandboxLimit.MEMORY)
    if re.search(r"^pids max [1-9]", untrusted_status, re.M):
        return ExitStatus(code, SandboxLimit.PROCESSES)
    return ExitStatus(code, SandboxLimit.FILE if code == 128 + signal.SIGXFSZ else None)
