"""Serves the bridge's requests. A connection that gets a pod becomes the stream to its agent."""

import json
import logging
import socket
from contextlib import suppress
from socketserver import StreamRequestHandler, ThreadingUnixStreamServer

from pydantic import TypeAdapter

from hitch.common.values import Value
from hitch.launcher.backends.base import LaunchRefused
from hitch.launcher.kubernetes.pods import PodLauncher
from hitch.launcher.protocol import (
    MAX_MESSAGE_BYTES,
    SOCKET,
    ActivityRequest,
    Confirmation,
    DisplayRequest,
    KillRequest,
    LaunchDenial,
    LossRequest,
    PodLease,
    PodRequest,
    PolicyRequest,
    PreviewRequest,
)

_AnyRequest = (
    PodRequest
    | KillRequest
    | PolicyRequest
    | LossRequest
    | ActivityRequest
    | PreviewRequest
    | DisplayRequest
)
_REQUEST: TypeAdapter[_AnyRequest] = TypeAdapter(_AnyRequest)

log = logging.getLogger("hitch.launcher")


class PodServer(ThreadingUnixStreamServer):
    daemon_threads = True
    request_queue_size = 256

    def __init__(self, pods: PodLauncher) -> None:
        self.pods = pods
        super().__init__(str(SOCKET), _PodConnection)


class _PodConnection(StreamRequestHandler):
    server: PodServer

    def handle(self) -> None:
        if not (untrusted := self.rfile.readline(MAX_MESSAGE_BYTES)):
            return
        try:
            self._serve(_REQUEST.validate_python(json.loads(untrusted)), self.server.pods)
        except (LaunchRefused, OSError, ValueError, RecursionError) as error:
            log.warning("No sandbox: %s", error)
            with suppress(OSError):
                self._send(LaunchDenial(problem=str(error)))

    def _serve(self, request: _AnyRequest, pods: PodLauncher) -> None:
        match request:
            case PodRequest():
                self._lease(request, pods)
            case KillRequest():
                pods.kill_command(request.kill)
                self._send(Confirmation())
            case PolicyRequest():
                pods.require_no_traffic_allowed()
                self._send(Confirmation())
            case LossRequest():
                self._send(LaunchDenial(problem=pods.explain_loss(request.loss_of)))
            case ActivityRequest():
                self._send(pods.inspect(request.activity_of))
            case _:
                raise LaunchRefused("it cannot run beside a pod, and needs sandbox.backend: local")

    def _lease(self, request: PodRequest, pods: PodLauncher) -> None:
        with pods.start(request) as pod, suppress(OSError):
            has_dependencies = pod.contents.dependencies_image is not None
            self._send(PodLease(slot=pod.slot, has_dependencies=has_dependencies))
            with suppress(OSError):
                pod.agent.relay(self.connection)
            pod.agent.close()
            if pod.agent.errors:
                log.warning("A pod's agent failed: %r", pod.agent.errors.decode(errors="replace"))
            # The pod stays until the bridge lets go, so that it can ask what happened.
            self.connection.setblocking(True)
            self.connection.shutdown(socket.SHUT_WR)
            while self.connection.recv(MAX_MESSAGE_BYTES):
                pass

    def _send(self, message: Value) -> None:
        self.wfile.write(message.model_dump_json().encode() + b"\n")
