"""Asks the launcher for a container, which the bridge holds for as long as the socket is open."""

import os
import select
import socket
import threading
from contextlib import ExitStack, suppress

from pydantic import TypeAdapter

from hitch.common.errors import HitchError
from hitch.common.values import Value
from hitch.launcher.protocol import (
    KILL,
    MAX_MESSAGE_BYTES,
    SOCKET,
    ActivityRequest,
    LaunchDenial,
    Lease,
    LeaseRequest,
    SandboxActivity,
    Slot,
)
from hitch.sandbox.backend import (
    sandbox_unavailable,
)

ANSWER_SECONDS = 40
PING_SECONDS = 2
ACTIVITY_SECONDS = 4

_ANSWER: TypeAdapter[Lease | LaunchDenial] = TypeAdapter(Lease | LaunchDenial)


class LeasedSandbox:
    """A waiting container. The launcher removes it when this is closed, or if the bridge dies."""

    def __init__(self, slot: Slot, connection: socket.socket, script_file: int) -> None:
        self.slot = slot
        self._connection = connection
        self._script_file = open(script_file, "wb")  # noqa: SIM115
        self._kill_lock = threading.Lock()
        self._is_dead = False

    def write_script(self, script: bytes) -> None:
        with self._script_file:
            self._script_file.write(script)

    def kill(self) -> None:
        """Returns once the container is dead. Raises OSError if the launcher cannot confirm it."""
        with self._kill_lock:
            if not self._is_dead:
                self._connection.sendall(KILL)
                if self._connection.recv(len(KILL)) != KILL:
                    raise ConnectionError("the launcher did not confirm that the sandbox is dead")
                self._is_dead = True

    def check_alive(self) -> None:
        """Raises if the launcher has stopped, since it kills every sandbox when it starts again."""
        watch = select.poll()
        # Only a hang-up counts: the answer to another thread's `kill` may be waiting to be read.
        watch.register(self._connection, 0)
        if watch.poll(0):
            problem = "the launcher stopped while the command ran, and nothing was kept"
            raise sandbox_unavailable(problem)

    def is_waiting(self) -> bool:
        """Returns whether the lease holds, and the sandbox's shell still waits for its command."""
        try:
            self.check_alive()
            os.close(os.open(self.slot.io / "go", os.O_WRONLY | os.O_NONBLOCK))
        except (HitchError, OSError):
            return False
        return True

    def close(self) -> None:
        """Ends the lease, without waiting for the container's removal."""
        self._script_file.close()
        self._connection.close()


class LeaseSource:
    """Leases sandboxes. It holds one in advance, on the working copy that was used last."""

    def __init__(self, leases_ahead: bool) -> None:
        self._leases_ahead = leases_ahead
        self._lock = threading.Lock()
        self._ahead: dict[int, tuple[LeaseRequest, LeasedSandbox]] = {}

    def take(self, request: LeaseRequest) -> LeasedSandbox:
        """Returns a sandbox on a working copy, once every earlier sandbox on that copy is dead."""
        with self._lock:
            asked, lease = self._ahead.pop(request.copy_number, (None, None))
        if lease and asked == request and lease.is_waiting():
            return lease
        if lease:
            lease.close()
        return _request_lease(request)

    def lease_ahead(self, request: LeaseRequest) -> None:
        """Call it only while holding the working copy, with no command in it."""
        if self._leases_ahead:
            lease = _request_lease(request)
            with self._lock:
                unused, self._ahead = self._ahead, {request.copy_number: (request, lease)}
            for _, each in unused.values():
                each.close()


def is_launcher_up() -> bool:
    with socket.socket(socket.AF_UNIX) as connection:
        return connection.connect_ex(str(SOCKET)) == 0


def is_launcher_answering() -> bool:
    """A launcher that hangs still lets one connect. Only a working one ends an empty request."""
    with suppress(OSError), socket.socket(socket.AF_UNIX) as connection:
        connection.settimeout(PING_SECONDS)
        connection.connect(str(SOCKET))
        connection.shutdown(socket.SHUT_WR)
        return connection.recv(1) == b""
    return False


def send_request(request: Value, seconds: float) -> socket.socket:
    """Returns the connection on which the launcher will answer, within `seconds`."""
    with ExitStack() as on_failure:
        connection = on_failure.enter_context(socket.socket(socket.AF_UNIX))
        connection.settimeout(seconds)
        connection.connect(str(SOCKET))
        connection.sendall(request.model_dump_json().encode() + b"\n")
        on_failure.pop_all()
    return connection


def request_activity(slot: str) -> SandboxActivity | None:
    """Returns None if the launcher refuses, as when the sandbox has just ended."""
    request = ActivityRequest(activity_of=slot)
    with suppress(OSError, ValueError), send_request(request, ACTIVITY_SECONDS) as connection:
        return SandboxActivity.model_validate_json(connection.recv(MAX_MESSAGE_BYTES))
    return None


def _request_lease(request: LeaseRequest) -> LeasedSandbox:
    with ExitStack() as on_failure:
        try:
            connection = on_failure.enter_context(send_request(request, ANSWER_SECONDS))
            message, descriptors, _, _ = socket.recv_fds(connection, MAX_MESSAGE_BYTES, 1)
            answer = _ANSWER.validate_json(message)
        except (OSError, ValueError) as error:
            raise sandbox_unavailable("the launcher does not answer") from error
        if isinstance(answer, LaunchDenial):
            raise sandbox_unavailable(answer.problem)
        if not descriptors:
            raise sandbox_unavailable("the bridge has too many open files")
        on_failure.pop_all()
    os.set_inheritable(descriptors[0], False)
    return LeasedSandbox(Slot(answer.slot), connection, descriptors[0])
