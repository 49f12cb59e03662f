"""Runs a command through the shell that waits in a sandbox: see `WAITER_SCRIPT`.

The command is written to a file, and "run" to a FIFO. The shell runs the command, kills all that it
left, and reports the exit code on another FIFO.
"""

import os
import re
import select
import shlex
import signal
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Protocol

from hitch.launcher.containers.sandbox import WORK_DIR
from hitch.sandbox.backend import (
    TICK_SECONDS,
    ExitStatus,
    ProcessControls,
    ProcessSpec,
    SandboxLimit,
    sandbox_unavailable,
)
from hitch.sandbox.git_trace import GitTrace
from hitch.sandbox.launcher_client import LeasedSandbox
from hitch.sandbox.output import StreamBuffer, StreamName

STDIN_WAKE_SECONDS = 0.02
OUTPUT_FIFOS = ("stdout", "stderr", "status", "git-trace")

_READ_BYTES = 256 * 1024

# Takes the name of one of `OUTPUT_FIFOS`, and untrusted bytes from it.
Receive = Callable[[str, bytes], None]


class ShellTransport(Protocol):
    """The way to one waiting shell: its FIFOs, or a stream to the pod that has them."""

    # Whether a command counts as killed once any of its processes was killed for memory.
    ends_at_memory_limit: bool

    def start(self, script: bytes, controls: ProcessControls, receive: Receive) -> None: ...

    def pump(self, seconds: float) -> bool:
        """Moves input and output. Returns False once the shell is done, and all is read."""

    def send_input(self) -> None: ...

    def read_output(self) -> None: ...

    def find_exceeded_limit(self) -> SandboxLimit | None:
        """Returns a limit that only hitch can enforce. Raises if the sandbox is lost."""

    def kill(self) -> None:
        """Returns once the command and all that it started are dead."""


class ShellProcess:
    def __init__(self, transport: ShellTransport, spec: ProcessSpec, activation: str) -> None:
        self.output = spec.output
        self.git_trace = GitTrace()
        self.was_killed = False
        self._transport = transport
        self._controls, self._on_message = spec.controls, spec.on_message
        self._untrusted_status = StreamBuffer()
        script = _make_script(spec, activation, has_stdin=not spec.controls.is_exhausted)
        transport.start(script, spec.controls, self._receive)
        now = time.monotonic()
        self._deadline, self._next_check = now + spec.timeout_seconds, now + TICK_SECONDS

    def advance(self, seconds: float) -> ExitStatus | None:
        if not self._transport.pump(seconds):
            # Whoever stopped it just before its end does not want its changes either.
            if self._controls.is_stopped:
                return self.kill(None)
            status = _parse_status(self._untrusted_status.excerpt(4096).text)
            if status.limit is SandboxLimit.MEMORY and self._transport.ends_at_memory_limit:
                return self.kill(status.limit)
            return status
        if (now := time.monotonic()) < self._next_check:
            return None
        self._next_check = now + TICK_SECONDS
        exceeded = self._transport.find_exceeded_limit()
        if self._controls.is_stopped:
            return self.kill(None)
        if now >= self._deadline:
            return self.kill(SandboxLimit.TIME)
        return self.kill(exceeded) if exceeded else None

    def send_input(self) -> None:
        self._transport.send_input()

    def read_output(self) -> None:
        self._transport.read_output()

    def kill(self, limit: SandboxLimit | None) -> ExitStatus:
        self._transport.kill()
        self.was_killed = True
        self.read_output()
        return ExitStatus(None, limit)

    def _receive(self, fifo: str, untrusted: bytes) -> None:
        if fifo == "status":
            self._untrusted_status.add(untrusted)
            self._on_message(untrusted)
        elif fifo == "git-trace":
            self.git_trace.add(untrusted)
        else:
            self.output.add(StreamName[fifo.upper()], untrusted)


class ShellFifos:
    """The FIFOs in `folder`, which a waiting shell has open. Closing `stack` closes them."""

    def __init__(self, folder: Path, stack: ExitStack) -> None:
        self._folder, self._stack = folder, stack
        self._stdin_stack = stack.enter_context(ExitStack())
        self._poll = select.poll()
        self._outputs: dict[int, str] = {}
        self._has_started = False

    def open(self, controls: ProcessControls, receive: Receive) -> None:
        """Tells the shell to run its request."""
        self._controls, self._receive = controls, receive
        self._has_stdin = not controls.is_exhausted
        for name in OUTPUT_FIFOS:
            descriptor = self._open_fifo(name, os.O_RDONLY, self._stack)
            self._outputs[descriptor] = name
            self._poll.register(descriptor, select.POLLIN)
        # It is opened for reading too, since nobody else has it open yet.
        self._stdin: int | None = self._open_fifo("stdin", os.O_RDWR, self._stdin_stack)
        self._go = self._open_fifo("go", os.O_WRONLY, self._stack)
        # This end reports an error once process 1 is gone.
        self._poll.register(self._go, 0)
        os.write(self._go, b"run\n")

    def pump(self, seconds: float) -> bool:
        if not self._outputs:
            return False
        self.send_input()
        if self._stdin is None and self._has_stdin:
            self._wake_stdin_readers()
            seconds = min(seconds, STDIN_WAKE_SECONDS)
        ready = [descriptor for descriptor, _ in self._poll.poll(seconds * 1000)]
        for descriptor in ready:
            if descriptor in self._outputs:
                self._read(descriptor)
        return ready != [self._go]

    def send_input(self) -> None:
        # Input that is closed before the shell has opened it would be lost.
        if self._stdin is None or not self._has_started:
            return
        with suppress(BlockingIOError):
            self._controls.send_unread(partial(os.write, self._stdin))
        self._poll.register(self._stdin, select.POLLOUT if self._controls.has_unread else 0)
        if self._controls.is_exhausted:
            self._poll.unregister(self._stdin)
            self._stdin = None
            self._stdin_stack.close()

    def read_output(self) -> None:
        for descriptor in list(self._outputs):
            self._read(descriptor)

    def _open_fifo(self, name: str, flags: int, stack: ExitStack) -> int:
        descriptor = os.open(self._folder / name, flags | os.O_NONBLOCK)
        stack.callback(os.close, descriptor)
        return descriptor

    def _wake_stdin_readers(self) -> None:
        """Lets a program open /dev/stdin after the input has ended.

        Opening a FIFO by name blocks until somebody opens it for writing.
        """
        with suppress(OSError):
            os.close(os.open(self._folder / "stdin", os.O_WRONLY | os.O_NONBLOCK))

    def _read(self, descriptor: int) -> None:
        try:
            data = os.read(descriptor, _READ_BYTES)
        except BlockingIOError:
            return
        if data:
            self._has_started |= self._outputs[descriptor] == "status"
            self._receive(self._outputs[descriptor], data)
        else:
            self._poll.unregister(descriptor)
            del self._outputs[descriptor]


class FifoTransport(ShellFifos):
    """The FIFOs of a leased container."""

    ends_at_memory_limit = False

    def __init__(
        self, lease: LeasedSandbox, is_disk_exceeded: Callable[[], bool], stack: ExitStack
    ) -> None:
        super().__init__(lease.slot.io, stack)
        self._lease, self._is_disk_exceeded = lease, is_disk_exceeded

    def start(self, script: bytes, controls: ProcessControls, receive: Receive) -> None:
        self._lease.write_script(script)
        self.open(controls, receive)
        controls.slot = self._lease.slot.name

    def find_exceeded_limit(self) -> SandboxLimit | None:
        self._lease.check_alive()
        return SandboxLimit.DISK if self._is_disk_exceeded() else None

    def kill(self) -> None:
        self._lease.kill()


def _make_script(spec: ProcessSpec, activation: str, has_stdin: bool) -> bytes:
    """Returns the script for the waiting shell. Every word is quoted, so it interprets none."""
    # Given a pipe, even an empty one, ripgrep and others read it instead of the files.
    no_input = "" if has_stdin else "exec </dev/null\n"
    cwd = shlex.quote(f"{WORK_DIR}/{spec.cwd}")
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
