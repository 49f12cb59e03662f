"""The host's side of `hitch forward`: a listener, and a relay container on the job's loopback."""

import io
import socket
import struct
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from queue import SimpleQueue
from typing import IO, Any

from docker.errors import APIError, NotFound

from hitch.common.errors import Code, HitchError
from hitch.launcher.containers.sandbox import relay_spec, sandbox_name
from hitch.launcher.protocol import Lease
from hitch.sandbox.relay import READY, RelayEnd, start_thread
from hitch_cli.deploy.stack import Stack

HOST = "127.0.0.1"
START_SECONDS = 30
END_SECONDS = 3

# The engine puts this before each piece of a container's output: its stream, and its length.
_PIECE_HEADER = struct.Struct("!B3xI")


def listen(port: int) -> socket.socket:
    """Returns a listener that only this machine can reach. Port 0 is any free one."""
    try:
        return socket.create_server((HOST, port))
    except OSError as error:
        message = f"{HOST}:{port} is in use, or is not yours to open."
        hint = "Choose another port with --local-port. With 0, hitch picks a free one."
        raise HitchError(Code.PORT_TAKEN, message, hint) from error


def forward_port(
    stack: Stack,
    job_id: str,
    port: int,
    listener: socket.socket,
    on_ready: Callable[[], None],
    on_refused: Callable[[], None],
) -> None:
    """Relays connections from `listener` to the job's `port`, and returns when the job ends."""
    sandbox = _find_sandbox(stack, job_id, port, listener.getsockname()[1])
    with _run_relay(stack, sandbox, port) as attached:
        reader = io.BufferedReader(_ContainerOutput(attached))
        relay = RelayEnd(reader, attached.sendall, on_refused=on_refused)
        if not _is_ready(attached, reader):
            hint = "If hitch was updated since it started, run `hitch up`. Then try again."
            raise HitchError(Code.ENGINE_FAILED, "The relay's container did not start.", hint)
        on_ready()
        _run_until_one_ends(
            relay.receive, partial(relay.accept, listener), partial(stack.api.wait, sandbox)
        )
    if not _has_ended(stack, sandbox):
        message = "The relay has stopped, although the job still runs."
        raise HitchError(Code.ENGINE_FAILED, message, "Run this command again.")


def _is_ready(attached: socket.socket, reader: IO[bytes]) -> bool:
    attached.settimeout(START_SECONDS)
    try:
        return reader.read(len(READY)) == READY
    except OSError:
        return False
    finally:
        attached.settimeout(None)


def _has_ended(stack: Stack, sandbox: str) -> bool:
    """Waits a little, since `hitch stop` removes the relay before the job's sandbox."""
    try:
        stack.api.wait(sandbox, timeout=END_SECONDS)
    except OSError as error:
        return isinstance(error, NotFound)
    return True


def _find_sandbox(stack: Stack, job_id: str, port: int, local_port: int) -> str:
    """Returns the id of the job's container. The bridge can name only this instance's sandboxes."""
    untrusted = stack.admin_client().post("forward", jobId=job_id, port=port, localPort=local_port)
    name = sandbox_name(stack.instance.id, Lease.model_validate(untrusted).slot)
    try:
        return str(stack.api.inspect_container(name)["Id"])
    except NotFound as error:
        hint = "Start it again, and use the new job's id."
        raise HitchError(Code.NOT_FOUND, f"{job_id} has just ended.", hint) from error


@contextmanager
def _run_relay(stack: Stack, sandbox: str, port: int) -> Iterator[socket.socket]:
    """Yields the relay's stdin and stdout. If this process is killed, the engine removes it."""
    (settings, user), bridge = stack.running_settings(), stack.service("bridge")
    assert bridge
    container = stack.create(relay_spec(settings, bridge.image, user, sandbox, port), {})
    with ExitStack() as cleanup:
        cleanup.callback(_remove, stack, container)
        streams: Any = stack.api.attach_socket(container, {"stdin": 1, "stdout": 1, "stream": 1})
        cleanup.enter_context(closing(streams))
        stack.api.start(container)
        # The SDK wraps the socket in a file that can only be read.
        yield streams._sock


def _remove(stack: Stack, container: str) -> None:
    with suppress(APIError):  # The engine is removing it already.
        stack.api.remove_container(container, force=True)


def _run_until_one_ends(*works: Callable[[], object]) -> None:
    ended = SimpleQueue[None]()

    def run(work: Callable[[], object]) -> None:
        try:
            with suppress(OSError):
                work()
        finally:
            ended.put(None)

    for work in works:
        start_thread(partial(run, work))
    ended.get()


class _ContainerOutput(io.RawIOBase):
    """An attached container's stdout, without the engine's headers."""

    def __init__(self, attached: socket.socket) -> None:
        self._attached = attached
        self._left = 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while not self._left:
            header = b""
            while len(header) < _PIECE_HEADER.size:
                if not (part := self._attached.recv(_PIECE_HEADER.size - len(header))):
                    return 0
                header += part
            self._left = _PIECE_HEADER.unpack(header)[1]
        count = self._attached.recv_into(buffer, min(len(buffer), self._left))
        self._left -= count
        return count
