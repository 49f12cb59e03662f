"""Serves the bridge's requests. A connection that gets a pod becomes the stream to its agent."""

import logging
import socket
from contextlib import suppress
from socketserver import ThreadingUnixStreamServer

from pydantic import TypeAdapter

from hitch.launcher.backends.base import LaunchRefused
from hitch.launcher.connection import BridgeConnection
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


class _PodConnection(BridgeConnection):
    server: PodServer

    def serve(self, untrusted: object) -> None:
        pods = self.server.pods
        match request := _REQUEST.validate_python(untrusted):
            case PodRequest():
                self._lease(request, pods)
            case KillRequest():
                pods.kill_command(request.kill)
                self.send(Confirmation())
            case PolicyRequest():
                pods.require_no_traffic_allowed()
                self.send(Confirmation())
            case LossRequest():
                self.send(LaunchDenial(problem=pods.explain_loss(request.loss_of)))
            case ActivityRequest():
                self.send(pods.inspect(request.activity_of))
            case _:
                raise LaunchRefused("it cannot run beside a pod, and needs sandbox.backend: local")

    def _lease(self, request: PodRequest, pods: PodLauncher) -> None:
        with pods.start(request) as pod, suppress(OSError):
            has_dependencies = pod.contents.dependencies_image is not None
            self.send(PodLease(slot=pod.slot, has_dependencies=has_dependencies))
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
