"""One connection, one sandbox. However the connection ends, the sandbox is removed."""

import json
import logging
import time
from contextlib import suppress
from socketserver import StreamRequestHandler, ThreadingUnixStreamServer

from docker.errors import APIError

from hitch.containers.layers import (
    KILL,
    MAX_MESSAGE_BYTES,
    PROBE,
    SOCKET,
    Denial,
    LeaseRequest,
)
from hitch.launcher.pool import Pool
from hitch.launcher.projects import Projects, Refused
from hitch.launcher.sandboxes import Provider
from hitch.values import Value

# The engine's work would otherwise compete with the bridge's reply for the processor.
REPLY_FIRST_SECONDS = 0.02

log = logging.getLogger("hitch.launcher")


class Launcher(ThreadingUnixStreamServer):
    daemon_threads = True
    request_queue_size = 128

    def __init__(self, projects: Projects, sandboxes: Provider, pool: Pool) -> None:
        self.projects = projects
        self.sandboxes = sandboxes
        self.pool = pool
        super().__init__(str(SOCKET), _Connection)


class _Connection(StreamRequestHandler):
    server: Launcher

    def handle(self) -> None:
        if not (untrusted := self.rfile.readline(MAX_MESSAGE_BYTES)):
            return
        try:
            request = LeaseRequest.model_validate(json.loads(untrusted))
            project = self.server.projects.find(request)
            sandbox = self.server.pool.take(project)
        except (Refused, OSError, ValueError, RecursionError) as error:
            problem = str(error.explanation if isinstance(error, APIError) else error)
            log.warning("No sandbox: %s", problem)
            with suppress(OSError):
                self._send(Denial(problem=problem))
            return
        try:
            with suppress(OSError):
                self._send(sandbox.lease())
                while self.rfile.readline(len(KILL)) == KILL:
                    self.server.sandboxes.kill(sandbox)
                    self.wfile.write(KILL)
            time.sleep(REPLY_FIRST_SECONDS)
            if project.path != str(PROBE):
                self.server.pool.fill(project)
        finally:
            self.server.sandboxes.remove(sandbox)

    def _send(self, message: Value) -> None:
        self.wfile.write(json.dumps(message.model_dump()).encode() + b"\n")
