"""Reads the one request that starts a connection from the bridge, and answers a failure."""

import json
import logging
from contextlib import suppress
from socketserver import StreamRequestHandler

from hitch.common.values import Value
from hitch.launcher.backends.base import LaunchRefused
from hitch.launcher.protocol import MAX_MESSAGE_BYTES, LaunchDenial

log = logging.getLogger("hitch.launcher")


class BridgeConnection(StreamRequestHandler):
    def serve(self, untrusted: object) -> None:
        """Validates the request's JSON, and serves it until the connection ends."""
        raise NotImplementedError

    def handle(self) -> None:
        if not (untrusted := self.rfile.readline(MAX_MESSAGE_BYTES)):
            return
        try:
            self.serve(json.loads(untrusted))
        except (LaunchRefused, OSError, ValueError, RecursionError) as error:
            log.warning("No sandbox: %s", error)
            with suppress(OSError):
                self.send(LaunchDenial(problem=str(error)))

    def send(self, message: Value) -> None:
        self.wfile.write(encode_message(message))


def encode_message(message: Value) -> bytes:
    return json.dumps(message.model_dump()).encode() + b"\n"
