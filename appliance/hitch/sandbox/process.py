"""Handing one command to a waiting container, and seeing it to its end."""

import os
import re
import select
import shlex
import signal
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from enum import StrEnum
from functools import partial

from hitch.containers.sandbox import VIEW
from hitch.sandbox.controls import Controls
from hitch.sandbox.disk import DiskWatch
from hitch.sandbox.lease import Leased, unavailable
from hitch.sandbox.output import Output, Stream
from hitch.sandbox.requests import Request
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
    def __init__(
        self, sandbox: Leased, request: Request, output: Output, controls: Controls
    ) -> None:
        self._sandbox = sandbox
        self._controls = controls
        self._untrusted_status = Stream()
        self._sinks: dict[str, Callable[[bytes], None]] = {
            "stdout": partial(output.add, Source.STDOUT),
            "stderr": partial(output.add, Source.STDERR),
            "status": self._untrusted_status.add,
        }
        self._seconds = request.timeout_ms / 1000
        self._reading: dict[int, Callable[[bytes], None]] = {}
        self._poll = select.poll()

    def run(self, script: bytes, disk: DiskWatch) -> Ending:
        with ExitStack() as self._descriptors, ExitStack() as self._stdin_open:
            self._start(script)
            deadline, next_look = time.monotonic() + self._seconds, time.monotonic() + TICK_SECONDS
            while self._reading and self._pump(TICK_SECONDS):
                if (now := time.monotonic()) < next_look:
                    continue
                next_look = now + TICK_SECONDS
                self._sandbox.confirm()
                if self._controls.is_stopped:
                    return self._kill(None)
                if now >= deadline:
                    return self._kill(Limit.TIME)
                if disk.is_exceeded():
                    return self._kill(Limit.DISK)
            # Whoever stopped it just before its end does not want its changes either.
            if self._controls.is_stopped:
                return self._kill(None)
            return _ending(self._untrusted_status.excerpt(4096).text)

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
        self._stdin: int | None = self._open("stdin", os.O_RDWR, self._stdin_open)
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
        # Input that is closed before the shell has opened it would be lost.
        if self._untrusted_status.size:
            self._feed()
        return ready != [self._go]

    def _read(self, descriptor: int) -> None:
        with suppress(BlockingIOError):
            if data := os.read(descriptor, _BLOCK):
                self._reading[descriptor](data)
            else:
                self._poll.unregister(descriptor)
                del self._reading[descriptor]

    def _feed(self) -> None:
        if self._stdin is None:
            return
        self._controls.feed(self._stdin)
        self._poll.register(self._stdin, select.POLLOUT if self._controls.has_unread else 0)
        if self._controls.is_exhausted:
            self._poll.unregister(self._stdin)
            self._stdin = None
            self._stdin_open.close()

    def _kill(self, limit: Limit | None) -> Ending:
        self._sandbox.kill()
        for descriptor in list(self._reading):
            self._read(descriptor)
        return Ending(None, limit)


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
