"""The local back end's transport: a lease on the launcher's socket, and a process behind FIFOs.

The other end of the FIFOs is `WAITER_SCRIPT`, in `launcher/containers/sandbox.py`.
"""

import json
import os
import re
import select
import shlex
import signal
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from pydantic import TypeAdapter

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
from hitch.sandbox.backend import (
    TICK_SECONDS,
    ExitStatus,
    ProcessSpec,
    SandboxLimit,
    sandbox_unavailable,
)
from hitch.sandbox.git_trace import GitTrace
from hitch.sandbox.output import StreamBuffer, StreamName
from hitch.views.disk import DiskWatch
from hitch.workspace.paths import WorkspacePath
from hitch.workspace.registry import Workspace

ANSWER_SECONDS = 40

_READ_BYTES = 256 * 1024
_ANSWER: TypeAdapter[Lease | LaunchDenial] = TypeAdapter(Lease | LaunchDenial)


@dataclass(frozen=True)
class LeasedSandbox:
    slot: Slot
    connection: socket.socket
    # The dependency build that it was started with.
    build_name: str | None
    # The folder that it sees, in the copy view.
    copy: Path | None

    def kill(self) -> None:
        """Returns once the container is dead."""
        self.connection.sendall(KILL)
        self.connection.recv(len(KILL))

    def check_alive(self) -> None:
        """Raises if the launcher has stopped, since it clears every slot when it starts again."""
        watch = select.poll()
        watch.register(self.connection, select.POLLIN)
        if watch.poll(0):
            problem = "the launcher stopped while the command ran, and nothing was kept"
            raise sandbox_unavailable(problem)


def is_launcher_up() -> bool:
    with socket.socket(socket.AF_UNIX) as connection:
        return connection.connect_ex(str(SOCKET)) == 0


@contextmanager
def lease_sandbox(
    workspace: Workspace, project: WorkspacePath, view: View
) -> Iterator[LeasedSandbox]:
    """Yields a waiting sandbox. The launcher removes it when this ends, or if the bridge dies."""
    # An engine that mounts overlays may still refuse one on this project's file system.
    views = dict.fromkeys([view, View.COPY] if workspace.policy.sandbox.view == "auto" else [view])
    problems = []
    for each in views:
        with socket.socket(socket.AF_UNIX) as connection:
            request = LeaseRequest(workspace=workspace.id, project=project.parts, view=each)
            answer = _ask_launcher(connection, request)
            if isinstance(answer, Lease):
                _require_same_folder(answer, project)
                copy = COPIES / answer.copy_name if answer.copy_name else None
                yield LeasedSandbox(Slot(answer.slot), connection, answer.generation, copy)
                return
            problems.append(answer.problem)
    raise sandbox_unavailable(problems[0])


def _ask_launcher(connection: socket.socket, request: LeaseRequest) -> Lease | LaunchDenial:
    try:
        connection.settimeout(ANSWER_SECONDS)
        connection.connect(str(SOCKET))
        connection.sendall(json.dumps(request.model_dump()).encode() + b"\n")
        with connection.makefile("rb") as stream:
            return _ANSWER.validate_python(json.loads(stream.readline(MAX_MESSAGE_BYTES)))
    except (OSError, ValueError) as error:
        raise sandbox_unavailable("the launcher does not answer") from error


def _require_same_folder(lease: Lease, project: WorkspacePath) -> None:
    with project.folder() as folder:
        if os.fstat(folder).st_ino != lease.project_inode:
            raise sandbox_unavailable(f"the launcher sees another folder at {project.location}")


class FifoProcess:
    """Hands a command to a sandbox's waiting shell. Closing `stack` closes the FIFOs."""

    def __init__(
        self,
        lease: LeasedSandbox,
        spec: ProcessSpec,
        activation: str,
        disk: DiskWatch,
        stack: ExitStack,
    ) -> None:
        self.output = spec.output
        self.git_trace = GitTrace()
        self._lease, self._disk = lease, disk
        self._controls, self._on_message = spec.controls, spec.on_message
        self._untrusted_status = StreamBuffer()
        self._readers: dict[int, Callable[[bytes], None]] = {}
        self._poll = select.poll()
        self._stdin: int | None = None
        self._stdin_stack = stack.enter_context(ExitStack())
        self._start(_make_script(spec, activation), stack)
        now = time.monotonic()
        self._deadline, self._next_check = now + spec.timeout_seconds, now + TICK_SECONDS

    def advance(self, seconds: float) -> ExitStatus | None:
        if not (self._readers and self._pump(seconds)):
            # Whoever stopped it just before its end does not want its changes either.
            if self._controls.is_stopped:
                return self.kill(None)
            return _parse_status(self._untrusted_status.excerpt(4096).text)
        if (now := time.monotonic()) < self._next_check:
            return None
        self._next_check = now + TICK_SECONDS
        self._lease.check_alive()
        if self._controls.is_stopped:
            return self.kill(None)
        if now >= self._deadline:
            return self.kill(SandboxLimit.TIME)
        return self.kill(SandboxLimit.DISK) if self._disk.is_exceeded() else None

    def send_input(self) -> None:
        # Input that is closed before the shell has opened it would be lost.
        if self._stdin is None or not self._untrusted_status.size:
            return
        with suppress(BlockingIOError):
            self._controls.send_unread(partial(os.write, self._stdin))
        self._poll.register(self._stdin, select.POLLOUT if self._controls.has_unread else 0)
        if self._controls.is_exhausted:
            self._poll.unregister(self._stdin)
            self._stdin = None
            self._stdin_stack.close()

    def read_output(self) -> None:
        for descriptor in list(self._readers):
            self._read(descriptor)

    def kill(self, limit: SandboxLimit | None) -> ExitStatus:
        self._lease.kill()
        self.read_output()
        return ExitStatus(None, limit)

    def _start(self, script: bytes, stack: ExitStack) -> None:
        (self._lease.slot.io / "request").write_bytes(script)
        readers: dict[str, Callable[[bytes], None]] = {
            "stdout": lambda data: self.output.add(StreamName.STDOUT, data),
            "stderr": lambda data: self.output.add(StreamName.STDERR, data),
            "status": self._add_status,
            "git-trace": self.git_trace.add,
        }
        for name, reader in readers.items():
            descriptor = self._open_fifo(name, os.O_RDONLY, stack)
            self._readers[descriptor] = reader
            self._poll.register(descriptor, select.POLLIN)
        # It is opened for reading too, since nobody else has it open yet.
        self._stdin = self._open_fifo("stdin", os.O_RDWR, self._stdin_stack)
        self._go = self._open_fifo("go", os.O_WRONLY, stack)
        # This end reports an error once process 1 is gone.
        self._poll.register(self._go, 0)
        os.write(self._go, b"\n")
        self._controls.slot = self._lease.slot.name

    def _open_fifo(self, name: str, flags: int, stack: ExitStack) -> int:
        descriptor = os.open(self._lease.slot.io / name, flags | os.O_NONBLOCK)
        stack.callback(os.close, descriptor)
        return descriptor

    def _pump(self, seconds: float) -> bool:
        """Moves input and output. Returns False once the container is dead and all is read."""
        ready = [descriptor for descriptor, _ in self._poll.poll(seconds * 1000)]
        for descriptor in ready:
            if descriptor in self._readers:
                self._read(descriptor)
        self.send_input()
        return ready != [self._go]

    def _read(self, descriptor: int) -> None:
        with suppress(BlockingIOError):
            if data := os.read(descriptor, _READ_BYTES):
                self._readers[descriptor](data)
            else:
                self._poll.unregister(descriptor)
                del self._readers[descriptor]

    def _add_status(self, untrusted: bytes) -> None:
        self._untrusted_status.add(untrusted)
        self._on_message(untrusted)


def _make_script(spec: ProcessSpec, activation: str) -> bytes:
    """Returns the script for the waiting shell. Every word is quoted, so it interprets none."""
    # Given a pipe, even an empty one, ripgrep and others read it instead of the files.
    no_input = "exec </dev/null\n" if spec.controls.is_exhausted else ""
    cwd = shlex.quote(f"{VIEW}/{spec.cwd}")
    return os.fsencode(f"{no_input}{activation}\ncd {cwd} && exec {shlex.join(spec.argv)}\n")


def _parse_status(untrusted: str) -> ExitStatus:
    """Reads the waiting shell's report. A command can forge it, but only about itself."""
    if not (found := re.search(r"^exit (\d{1,3})$", untrusted, re.M | re.A)):
        raise sandbox_unavailable("the container died while the command ran, and nothing was kept")
    code = int(found[1])
    if re.search(r"^memory oom_kill [1-9]", untrusted, re.M):
        return ExitStatus(code, SandboxLimit.MEMORY)
    if re.search(r"^pids max [1-9]", untrusted, re.M):
        return ExitStatus(code, SandboxLimit.PROCESSES)
    return ExitStatus(code, SandboxLimit.FILE if code == 128 + signal.SIGXFSZ else None)
