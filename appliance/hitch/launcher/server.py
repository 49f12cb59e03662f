"""One connection, one container. However the connection ends, the container is removed."""

import json
import logging
import time
from contextlib import suppress
from socketserver import StreamRequestHandler, ThreadingUnixStreamServer

from docker.errors import APIError
from pydantic import TypeAdapter

from hitch.containers.layers import (
    KILL,
    MAX_MESSAGE_BYTES,
    PROBE,
    SOCKET,
    Denial,
    LeaseRequest,
    Preview,
    PreviewRequest,
)
from hitch.launcher.leases import Leases
from hitch.launcher.pool import Pool
from hitch.launcher.previews import Previews
from hitch.launcher.projects import Projects, Refused
from hitch.launcher.sandboxes import Provider
from hitch.values import Value

# The engine's work would otherwise compete with the bridge's reply for the processor.
REPLY_FIRST_SECONDS = 0.02

_REQUEST: TypeAdapter[LeaseRequest | PreviewRequest] = TypeAdapter(LeaseRequest | PreviewRequest)

log = logging.getLogger("hitch.launcher")


class Launcher(ThreadingUnixStreamServer):
    daemon_threads = True
    request_queue_size = 128

    def __init__(
        self, projects: Projects, sandboxes: Provider, pool: Pool, previews: Previews | None = None
    ) -> None:
        self.projects = projects
        self.sandboxes = sandboxes
        self.pool = pool
        self.previews = previews
        self.leases = Leases()
        super().__init__(str(SOCKET), _Connection)


class _Connection(StreamRequestHandler):
    server: Launcher

    def handle(self) -> None:
        if not (untrusted := self.rfile.readline(MAX_MESSAGE_BYTES)):
            return
        try:
            request = _REQUEST.validate_python(json.loads(untrusted))
            if isinstance(request, PreviewRequest):
                self._preview(request)
            else:
                self._lease(request)
        except (Refused, OSError, ValueError, RecursionError) as error:
            problem = str(error.explanation if isinstance(error, APIError) else error)
            log.warning("No sandbox: %s", problem)
            with suppress(OSError):
                self._send(Denial(problem=problem))

    def _lease(self, request: LeaseRequest) -> None:
        project = self.server.projects.find(request)
        sandbox = self.server.pool.take(project)
        try:
            with self.server.leases.held(sandbox), suppress(OSError):
                self._send(sandbox.lease())
                while self.rfile.readline(len(KILL)) == KILL:
                    self.server.sandboxes.kill(sandbox)
                    self.wfile.write(KILL)
            time.sleep(REPLY_FIRST_SECONDS)
            if project.path != str(PROBE):
                self.server.pool.fill(project)
        finally:
            self.server.sandboxes.remove(sandbox)

    def _preview(self, request: PreviewRequest) -> None:
        if self.server.previews is None:
            raise Refused("previews are off")
        with (
            self.server.leases.joined(request.beside, self.connection) as sandbox,
            self.server.previews.beside(sandbox) as slot,
            suppress(OSError),
        ):
            self._send(Preview(slot=slot.name))
            self.rfile.read(1)

    def _send(self, message: Value) -> None:
        self.wfile.write(json.dumps(message.model_dump()).encode() + b"\n")
