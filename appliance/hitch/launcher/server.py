"""Serves the bridge's requests. Each connection gets one container, removed when it ends."""

import json
import logging
import socket
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from socketserver import StreamRequestHandler, ThreadingUnixStreamServer

from pydantic import TypeAdapter

from hitch.common.values import Value
from hitch.launcher.backends.base import LauncherBackend, StartedSandbox
from hitch.launcher.pool import SandboxPool
from hitch.launcher.projects import LaunchRefused, MountableProjects
from hitch.launcher.protocol import (
    KILL,
    MAX_MESSAGE_BYTES,
    PROBE,
    SOCKET,
    LaunchDenial,
    LeaseRequest,
    PreviewLease,
    PreviewRequest,
    Slot,
)

# The clean-up waits this long, or it would compete with the bridge's reply for the processor.
REPLY_FIRST_SECONDS = 0.02

_REQUEST: TypeAdapter[LeaseRequest | PreviewRequest] = TypeAdapter(LeaseRequest | PreviewRequest)

StartPreview = Callable[[StartedSandbox], AbstractContextManager[Slot]]

log = logging.getLogger("hitch.launcher")


class LauncherServer(ThreadingUnixStreamServer):
    daemon_threads = True
    request_queue_size = 128

    def __init__(
        self,
        projects: MountableProjects,
        backend: LauncherBackend,
        pool: SandboxPool,
        start_preview: StartPreview | None = None,
    ) -> None:
        self.projects = projects
        self.backend = backend
        self.pool = pool
        self.start_preview = start_preview
        self.leases = Leases()
        super().__init__(str(SOCKET), _LauncherConnection)


class _LauncherConnection(StreamRequestHandler):
    server: LauncherServer

    def handle(self) -> None:
        if not (untrusted := self.rfile.readline(MAX_MESSAGE_BYTES)):
            return
        try:
            request = _REQUEST.validate_python(json.loads(untrusted))
            if isinstance(request, PreviewRequest):
                self._preview(request)
            else:
                self._lease(request)
        except (LaunchRefused, OSError, ValueError, RecursionError) as error:
            log.warning("No sandbox: %s", error)
            with suppress(OSError):
                self._send(LaunchDenial(problem=str(error)))

    def _lease(self, request: LeaseRequest) -> None:
        project = self.server.projects.find(request)
        sandbox = self.server.pool.take(project)
        try:
            with self.server.leases.held(sandbox), suppress(OSError):
                self._send(sandbox.lease())
                while self.rfile.readline(len(KILL)) == KILL:
                    self.server.backend.kill(sandbox)
                    self.wfile.write(KILL)
            time.sleep(REPLY_FIRST_SECONDS)
            if project.path != str(PROBE):
                self.server.pool.fill(project)
        finally:
            self.server.backend.remove(sandbox)

    def _preview(self, request: PreviewRequest) -> None:
        if self.server.start_preview is None:
            raise LaunchRefused("previews are off")
        with (
            self.server.leases.joined(request.beside, self.connection) as sandbox,
            self.server.start_preview(sandbox) as slot,
            suppress(OSError),
        ):
            self._send(PreviewLease(slot=slot.name))
            self.rfile.read(1)

    def _send(self, message: Value) -> None:
        self.wfile.write(json.dumps(message.model_dump()).encode() + b"\n")


class Leases:
    """The sandboxes that the bridge holds now, and the connections that must end with each."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._held: dict[str, tuple[StartedSandbox, set[socket.socket]]] = {}

    @contextmanager
    def held(self, sandbox: StartedSandbox) -> Iterator[None]:
        with self._lock:
            self._held[sandbox.slot.name] = (sandbox, set())
        try:
            yield
        finally:
            with self._lock:
                for connection in self._held.pop(sandbox.slot.name)[1]:
                    with suppress(OSError):
                        connection.shutdown(socket.SHUT_RDWR)

    @contextmanager
    def joined(self, slot: str, connection: socket.socket) -> Iterator[StartedSandbox]:
        """Yields a leased sandbox, and shuts `connection` when that lease ends."""
        with self._lock:
            if slot not in self._held:
                raise LaunchRefused("that sandbox is not leased")
            sandbox, connections = self._held[slot]
            connections.add(connection)
        try:
            yield sandbox
        finally:
            with self._lock:
                connections.remove(connection)
