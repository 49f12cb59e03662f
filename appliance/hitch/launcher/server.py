"""Serves the bridge's requests. Each connection gets one container, removed when it ends."""

import os
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from socketserver import ThreadingUnixStreamServer

from pydantic import TypeAdapter

from hitch.launcher.backends.base import LauncherBackend, LaunchRefused, StartedSandbox
from hitch.launcher.connection import BridgeConnection, encode_message
from hitch.launcher.pool import SandboxPool
from hitch.launcher.protocol import (
    KILL,
    SOCKET,
    ActivityRequest,
    DisplayRequest,
    Lease,
    LeaseRequest,
    PreviewLease,
    PreviewRequest,
    Slot,
    list_copies,
)
from hitch.policy.schema import SandboxPolicy

_AnyRequest = LeaseRequest | PreviewRequest | DisplayRequest | ActivityRequest
_REQUEST: TypeAdapter[_AnyRequest] = TypeAdapter(_AnyRequest)

StartBeside = Callable[[StartedSandbox], AbstractContextManager[Slot]]


class LauncherServer(ThreadingUnixStreamServer):
    daemon_threads = True
    request_queue_size = 128

    def __init__(
        self,
        limits: SandboxPolicy,
        backend: LauncherBackend,
        pool: SandboxPool,
        start_preview: StartBeside | None = None,
        start_display: StartBeside | None = None,
    ) -> None:
        self.copies = [_SandboxOnCopy(backend) for _ in list_copies(limits)]
        self.backend = backend
        self.pool = pool
        self.start_preview = start_preview
        self.start_display = start_display
        self.leases = Leases()
        super().__init__(str(SOCKET), _LauncherConnection)


class _LauncherConnection(BridgeConnection):
    server: LauncherServer

    def serve(self, untrusted: object) -> None:
        match request := _REQUEST.validate_python(untrusted):
            case LeaseRequest():
                self._lease(request)
            case PreviewRequest():
                self._serve_beside(request.loopback_of, self.server.start_preview, "previews")
            case DisplayRequest():
                self._serve_beside(request.display_for, self.server.start_display, "displays")
            case ActivityRequest():
                with self.server.leases.joined(request.activity_of) as sandbox:
                    self.send(self.server.backend.inspect(sandbox))

    def _lease(self, request: LeaseRequest) -> None:
        server, number, environment = self.server, request.copy_number, request.environment
        if number >= len(server.copies):
            raise LaunchRefused("there is no such working copy")
        if request.loopback_of is None:
            self._serve_lease(request, server.pool.take(number, environment))
        else:
            # A network is chosen when a container is made, so no waiting sandbox will do.
            with server.leases.joined(request.loopback_of) as loopback_of:
                self._serve_lease(request, server.backend.start(number, environment, loopback_of))

    def _serve_lease(self, request: LeaseRequest, sandbox: StartedSandbox) -> None:
        server, copy = self.server, self.server.copies[request.copy_number]
        try:
            copy.replace(sandbox)
            with server.leases.held(sandbox), suppress(ConnectionError):
                self._send_lease(sandbox)
                is_kill = self.rfile.readline(len(KILL)) == KILL
                # Not sooner, or the engine would compete with the command for the processor.
                server.pool.fill(request.copy_number, request.environment)
                if is_kill:
                    copy.kill(sandbox)
                while is_kill:
                    self.wfile.write(KILL)
                    is_kill = self.rfile.readline(len(KILL)) == KILL
            copy.kill(sandbox)
        finally:
            server.leases.wait_until_alone(sandbox)
            server.backend.remove(sandbox)

    def _send_lease(self, sandbox: StartedSandbox) -> None:
        request = os.open(sandbox.slot.io / "request", os.O_WRONLY | os.O_CREAT, 0o600)
        try:
            lease = encode_message(Lease(slot=sandbox.slot.name))
            socket.send_fds(self.connection, [lease], [request])
        finally:
            os.close(request)

    def _serve_beside(self, leased: str, start: StartBeside | None, feature: str) -> None:
        if start is None:
            raise LaunchRefused(f"{feature} are off")
        with (
            self.server.leases.joined(leased, self.connection) as sandbox,
            start(sandbox) as slot,
            suppress(OSError),
        ):
            self.send(PreviewLease(slot=slot.name))
            self.rfile.read(1)


class _SandboxOnCopy:
    """Remembers which leased sandbox may still be alive on one working copy.

    A copy serves one project after another, so that sandbox must die before the next is leased.
    """

    def __init__(self, backend: LauncherBackend) -> None:
        self._backend = backend
        self._lock = threading.Lock()
        self._sandbox: StartedSandbox | None = None

    def replace(self, sandbox: StartedSandbox) -> None:
        """Kills the previous sandbox, and makes `sandbox` the copy's user only if that worked."""
        with self._lock:
            if self._sandbox:
                self._backend.kill(self._sandbox)
            self._sandbox = sandbox

    def kill(self, sandbox: StartedSandbox) -> None:
        """Kills `sandbox`, unless it is known to be dead."""
        with self._lock:
            if self._sandbox is sandbox:
                self._backend.kill(sandbox)
                self._sandbox = None


class Leases:
    """The sandboxes that the bridge holds now, and the containers that have joined each."""

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._held: dict[str, StartedSandbox] = {}
        # For each container that has joined: the slot, and any connection that ends with its lease.
        self._joined: list[tuple[str, socket.socket | None]] = []

    @contextmanager
    def held(self, sandbox: StartedSandbox) -> Iterator[None]:
        with self._changed:
            self._held[sandbox.slot.name] = sandbox
        try:
            yield
        finally:
            with self._changed:
                del self._held[sandbox.slot.name]
                for slot, connection in self._joined:
                    if connection and slot == sandbox.slot.name:
                        with suppress(OSError):
                            connection.shutdown(socket.SHUT_RDWR)

    @contextmanager
    def joined(
        self, slot: str, connection: socket.socket | None = None
    ) -> Iterator[StartedSandbox]:
        """Yields a leased sandbox, and shuts `connection` when that lease ends."""
        with self._changed:
            if not (sandbox := self._held.get(slot)):
                raise LaunchRefused("that sandbox is not leased")
            self._joined.append((slot, connection))
        try:
            yield sandbox
        finally:
            with self._changed:
                self._joined.remove((slot, connection))
                self._changed.notify_all()

    def wait_until_alone(self, sandbox: StartedSandbox) -> None:
        """Waits until no container has its network, since an engine may not remove it before."""
        with self._changed:
            self._changed.wait_for(lambda: sandbox.slot.name not in dict(self._joined))
