"""Handing one command to a waiting container, and seeing it to its end."""

import os
import re
import select
import shlex
import signal
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from enum import StrEnum

from hitch.containers.sandbox import VIEW
from hitch.sandbox.controls import Controls
from hitch.sandbox.disk import DiskWatch
from hitch.sandbox.git.trace import GitTrace
from hitch.sandbox.lease import Leased, unavailable
from hitch.sandbox.output import Output, Stream
from hitch.sandbox.transcript import Source

# How often the clock, the disk and the controls are looked at.
TICK_SECONDS = 0.1
_BLOCK = 256 * 1024


class Limit(StrEnum):
    """Each is the policy key, or the argument, that sets it."""

    TIME = "timeout_ms"
    MEMORY = "memory_mb"
    PROCESSES = "processes"
    FILE = "file_mb"
    DISK = "disk_mb"


@dataclass(frozen=True)
class Ending:
    # None when it was killed from outside.
    exit_code: int | None
    limit: Limit | None = None

    @property
    def is_stopped(self) -> bool:
        return self.exit_code is None and self.limit is None


def request_script(preamble: str, argv: Sequence[str], cwd: str) -> bytes:
    """Every word is quoted, so the waiting shell interprets none of them."""
    place = shlex.quote(f"{VIEW}/{cwd}")
    return os.fsencode(f"{preamble}\ncd {place} && exec {shlex.join(argv)}\n")


class Process:
    def __init__(self, sandbox: Leased, output: Output, controls: Controls) -> None:
        self.output = output
        self.git_trace = GitTrace()
        # Hears the status too, where a resident program has more to say than how it ended.
        self.listener: Callable[[bytes], None] = lambda _: None
        self._sandbox = sandbox
        self._controls = controls
        self._untrusted_status = Stream()
        self._sinks: dict[str, Callable[[bytes], None]] = {
            "stdout": lambda data: self.output.add(Source.STDOUT, data),
            "stderr": lambda data: self.output.add(Source.STDERR, data),
            "status": self._hear,
            "git-trace": self.git_trace.add,
        }
        self._reading: dict[int, Callable[[bytes], None]] = {}
        self._stdin: int | None = None
        self._poll = select.poll()

    def run(self, script: bytes, disk: DiskWatch, seconds: float) -> Ending:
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

    def advance(self, seconds: float) -> Ending | None:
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
            return self.kill(Limit.TIME)
        return self.kill(Limit.DISK) if self._disk.is_exceeded() else None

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

    def kill(self, limit: Limit | None) -> Ending:
        self._sandbox.kill()
        self.drain()
        return Ending(None, limit)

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


def _ending(untrusted_status: str) -> Ending:
    """A command can forge this report, but only about itself."""
    if not (found := re.search(r"^exit (\d{1,3})$", untrusted_status, re.M | re.A)):
        raise unavailable("the container died while the command ran, and nothing was kept")
    code = int(found[1])
    if re.search(r"^memory oom_kill [1-9]", untrusted_status, re.M):
        return Ending(code, Limit.MEMORY)
    if re.search(r"^pids max [1-9]", untrusted_status, re.M):
        return Ending(code, Limit.PROCESSES)
    return Ending(code, Limit.FILE if code == 128 + signal.SIGXFSZ else None)
