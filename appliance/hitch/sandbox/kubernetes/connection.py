"""The bridge's end of one pod: its lease from the launcher, and the command that runs in it.

All that arrives is untrusted. Whatever goes wrong with the stream is an `OSError` that says why.
"""

import os
import re
import socket
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from pydantic import TypeAdapter

from hitch.common.values import Value
from hitch.launcher.protocol import (
    MAX_MESSAGE_BYTES,
    POD_START_SECONDS,
    Confirmation,
    KillRequest,
    LaunchDenial,
    LossRequest,
    PodLease,
    PodRequest,
    PolicyRequest,
)
from hitch.sandbox.backend import ProcessControls, SandboxLimit
from hitch.sandbox.kubernetes.stream import (
    CHUNK_BYTES,
    PING_SECONDS,
    SILENCE_SECONDS,
    SLOT_BYTES,
    Frame,
    FrameStream,
    Kind,
)
from hitch.sandbox.launcher_client import ANSWER_SECONDS, send_request
from hitch.sandbox.shell import OUTPUT_FIFOS, Receive

KILL_SECONDS = 10
# How long the agent may take over one request, such as to fill a large project.
WORK_SECONDS = 600
MAX_PROBLEM_CHARS = 600

_ANSWER: TypeAdapter[PodLease | LaunchDenial] = TypeAdapter(PodLease | LaunchDenial)
_VERDICT: TypeAdapter[Confirmation | LaunchDenial] = TypeAdapter(Confirmation | LaunchDenial)


class PodFailure(OSError):
    """Its text says why a pod could not be had, or was lost."""


class PodRefused(PodFailure):
    """The launcher could not start a pod, so another try would fare no better."""


class PodConnection:
    """A pod that has proved that it has no network. It is a `ShellTransport`.

    It serves one thread, though the threads of other pods send it their loopback's bytes.
    """

    # Most nodes kill every process of a container for one that is over the limit.
    ends_at_memory_limit = True

    def __init__(self, request: PodRequest, disk_mb: int, stack: ExitStack) -> None:
        """Closing `stack` removes the pod."""
        self._disk_mb = disk_mb
        # The pods whose loopback is joined to this one's, by slot.
        self._joined: dict[bytes, PodConnection] = {}
        self._has_exited = self._is_over_disk_limit = False
        self._receive: Receive = lambda fifo, untrusted: None
        self._status_end = b""
        # How much of the input has been sent, and not yet taken.
        self._in_flight = 0
        connection, self.lease = _request_pod(request, stack)
        self.stream = FrameStream(connection.fileno(), connection.fileno(), SILENCE_SECONDS)
        stack.callback(self._close, connection)
        with self.explain_loss():
            # How many listeners the pod failed to reach. With no interface, it tries none.
            self.tried_listeners = int(self.expect(Kind.READY))

    def start(self, script: bytes, controls: ProcessControls, receive: Receive) -> None:
        if self.tried_listeners:
            _require_confirmation(PolicyRequest(policy_for=self.lease.slot))
        self._controls, self._receive = controls, receive
        self._is_input_open = not controls.is_exhausted
        fields = {"has_stdin": self._is_input_open, "disk_mb": self._disk_mb}
        with self.explain_loss():
            self.stream.send_json(Kind.START, script=os.fsdecode(script), **fields)
        controls.slot = self.lease.slot

    def pump(self, seconds: float) -> bool:
        self.send_input()
        with self.explain_loss():
            if not self._has_exited and (frame := self.stream.receive(seconds)):
                self._handle(frame)
            if self._has_exited and not re.search(rb"exit \d+\n", self._status_end):
                raise ConnectionError("the sandbox died")
        return not self._has_exited

    def send_input(self) -> None:
        def send(unread: bytearray) -> int:
            if data := bytes(unread[: max(CHUNK_BYTES - self._in_flight, 0)]):
                self.stream.send(Kind.STDIN, data)
                self._in_flight += len(data)
            return len(data)

        if self._is_input_open:
            with self.explain_loss():
                self._controls.send_unread(send)
                if self._controls.is_exhausted:
                    self._is_input_open = False
                    self.stream.send(Kind.STDIN)

    def read_output(self) -> None:
        # The limit is for a process that prints without end.
        deadline = time.monotonic() + 0.1
        with self.explain_loss():
            while time.monotonic() < deadline and (frame := self.stream.receive(0)):
                self._handle(frame)

    def find_exceeded_limit(self) -> SandboxLimit | None:
        return SandboxLimit.DISK if self._is_over_disk_limit else None

    def kill(self) -> None:
        if not self._has_exited:
            _require_confirmation(KillRequest(kill=self.lease.slot))
        with self.explain_loss():
            deadline = time.monotonic() + KILL_SECONDS
            while not self._has_exited:
                if time.monotonic() > deadline:
                    raise PodFailure("the command did not die, so its pod was removed")
                if frame := self.stream.receive(1):
                    self._handle(frame)

    def join(self, job: "PodConnection") -> None:
        """Shows the servers of `job` on this pod's loopback, until either pod ends."""
        own, theirs = self.lease.slot.encode(), job.lease.slot.encode()
        self._joined[theirs], job._joined[own] = job, self
        with self.explain_loss():
            self.stream.send(Kind.JOIN_LOOPBACK, theirs)
        try:
            job.stream.send(Kind.SERVE_LOOPBACK, own)
        except OSError as error:
            raise PodFailure("the job to connect to has ended") from error

    def next_frame(self) -> Frame:
        """Returns the next part of an answer, and meanwhile handles what the command does."""
        deadline = time.monotonic() + WORK_SECONDS
        while time.monotonic() < deadline:
            if frame := self.stream.receive(PING_SECONDS):
                if frame.kind in (Kind.READY, Kind.DONE, Kind.ENTRY, Kind.DATA):
                    return frame
                self._handle(frame)
        raise PodFailure(f"the pod did not answer within {WORK_SECONDS} seconds")

    def expect(self, kind: Kind) -> bytes:
        if (frame := self.next_frame()).kind != kind:
            raise ValueError(frame.kind)
        return frame.data

    @contextmanager
    def explain_loss(self) -> Iterator[None]:
        """Replaces a failure of the stream by one that says what happened to the pod."""
        try:
            yield
        except (ValueError, IndexError) as error:
            raise PodFailure("the pod sent what hitch does not understand") from error
        except ConnectionError as error:
            # An agent's last words may be unread, if it was a send that failed.
            with suppress(ConnectionError):
                while (frame := self.stream.receive(0)) and frame.kind != Kind.FAILED:
                    pass
                if frame:
                    self._handle(frame)
            raise PodFailure(_ask_launcher(LossRequest(loss_of=self.lease.slot))) from error

    def _handle(self, frame: Frame) -> None:
        kind, untrusted = frame
        if kind == Kind.OUTPUT:
            if (fifo := OUTPUT_FIFOS[untrusted[0]]) == "status":
                self._status_end = (self._status_end + untrusted[1:])[-16:]
            self._receive(fifo, untrusted[1:])
        elif kind == Kind.TAKEN:
            self._in_flight -= int(untrusted)
        elif kind == Kind.LOOPBACK:
            if other := self._joined.get(untrusted[:SLOT_BYTES]):
                self._tell(other, Kind.LOOPBACK, untrusted[SLOT_BYTES:])
        elif kind == Kind.OVER_DISK_LIMIT:
            self._is_over_disk_limit = True
        elif kind == Kind.EXITED:
            self._has_exited = True
        elif kind == Kind.FAILED:
            raise PodFailure(untrusted.decode(errors="replace")[:MAX_PROBLEM_CHARS])
        else:
            raise ValueError(kind)

    def _tell(self, other: "PodConnection", kind: Kind, data: bytes = b"") -> None:
        with suppress(OSError):  # Its own thread will notice.
            other.stream.send(kind, self.lease.slot.encode() + data)

    def _close(self, connection: socket.socket) -> None:
        with suppress(OSError):
            connection.shutdown(socket.SHUT_RDWR)
        self.stream.close()
        for other in list(self._joined.values()):
            other._joined.pop(self.lease.slot.encode(), None)
            self._tell(other, Kind.END_LOOPBACK)


def _ask_launcher(request: Value) -> str | None:
    """Returns the problem that it names, if any."""
    with suppress(OSError, ValueError), send_request(request, ANSWER_SECONDS) as launcher:
        answer = _VERDICT.validate_json(launcher.recv(MAX_MESSAGE_BYTES))
        return answer.problem[:MAX_PROBLEM_CHARS] if isinstance(answer, LaunchDenial) else None
    return "the launcher stopped while the command ran"


def _require_confirmation(request: Value) -> None:
    if problem := _ask_launcher(request):
        raise PodFailure(problem)


def _request_pod(request: PodRequest, stack: ExitStack) -> tuple[socket.socket, PodLease]:
    try:
        connection = stack.enter_context(
            send_request(request, POD_START_SECONDS + 2 * ANSWER_SECONDS)
        )
        # Unbuffered, since the agent's frames follow this line.
        with connection.makefile("rb", buffering=0) as reader:
            answer = _ANSWER.validate_json(reader.readline(MAX_MESSAGE_BYTES))
    except (OSError, ValueError) as error:
        raise PodFailure("the launcher does not answer") from error
    if isinstance(answer, LaunchDenial):
        raise PodRefused(answer.problem[:MAX_PROBLEM_CHARS])
    return connection, answer
