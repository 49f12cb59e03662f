"""Calls one namespace's API, through the official client. Every failure is an `OSError`."""

import atexit
import json
import os
import select
import socket
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Self
from urllib.parse import urlencode

import websocket
from kubernetes.client import ApiClient, Configuration
from kubernetes.client.exceptions import ApiException
from kubernetes.stream import ws_client
from urllib3.exceptions import HTTPError

from hitch.launcher.containers.pod import ClusterAccess

CALL_SECONDS = 15
# How long a stream may take no byte, or stop within a frame.
STALL_SECONDS = 90
MAX_ERROR_BYTES = 2000
_CHUNK_BYTES = 256 * 1024
_STDIN, _STDOUT, _STDERR = b"\0", b"\1", b"\2"

websocket.setdefaulttimeout(CALL_SECONDS)


class ApiRefusal(OSError):
    def __init__(self, status: int, message: str) -> None:
        if status == 401:
            message = "the token has expired or was revoked; `hitch up` reads the current one"
        super().__init__(f"the cluster refused: {message}")
        self.status = status


class ClusterApi:
    def __init__(self, configuration: Configuration, namespace: str) -> None:
        configuration.retries = 0
        configuration.connection_pool_maxsize = 64
        self._client = ApiClient(configuration)
        self.namespace = namespace
        self.pods = f"/api/v1/namespaces/{namespace}/pods"

    @classmethod
    def of(cls, access: ClusterAccess, namespace: str) -> Self:
        configuration = Configuration(host=access.server)
        configuration.api_key["BearerToken"] = f"Bearer {access.token}"
        configuration.tls_server_name = access.tls_server_name
        if access.ca_certificate:
            # The client's streams take a certificate only as a file.
            with tempfile.NamedTemporaryFile("w", delete=False) as file:
                file.write(access.ca_certificate)
            atexit.register(os.unlink, file.name)
            configuration.ssl_ca_cert = file.name
        return cls(configuration, namespace)

    def call(self, method: str, path: str, body: object = None, **query: object) -> Any:
        with _explain_failure():
            return json.loads(self._send(method, path, body, query, CALL_SECONDS).data)

    def watch_pod(self, name: str, seconds: int) -> Iterator[tuple[str, Any]]:
        """Yields the kind of each change to a pod, and the pod, for at most `seconds`."""
        query = {"watch": 1, "fieldSelector": f"metadata.name={name}", "timeoutSeconds": seconds}
        with _explain_failure():
            response = self._send("GET", self.pods, None, query, seconds + CALL_SECONDS)
            try:
                for event in map(json.loads, response):
                    yield event["type"], event["object"]
            finally:
                response.close()

    def run(self, pod: str, container: str, command: Sequence[str]) -> "ExecStream":
        query = [("container", container), *(("command", word) for word in command)]
        query += [(stream, "true") for stream in ("stdin", "stdout", "stderr")]
        configuration = self._client.configuration
        address = f"{configuration.host}{self.pods}/{pod}/exec?{urlencode(query)}"
        headers = {"authorization": configuration.api_key["BearerToken"]}
        with _explain_failure():
            url = ws_client.get_websocket_url(address)
            return ExecStream(ws_client.create_websocket(configuration, url, headers))

    def _send(self, method: str, path: str, body: object, query: Any, seconds: float) -> Any:
        request = self._client.param_serialize(
            *(method, path, None, list(query.items()), {"Content-Type": "application/json"}, body),
            auth_settings=["BearerToken"],
        )
        response = self._client.call_api(*request, _request_timeout=seconds).response
        if response.status >= 400:
            text = response.data[:MAX_ERROR_BYTES].decode(errors="replace")
            is_status = text.startswith("{") and len(response.data) <= MAX_ERROR_BYTES
            raise ApiRefusal(response.status, json.loads(text)["message"] if is_status else text)
        return response


class ExecStream:
    """The streams of a program in a pod. It serves one thread, as its TLS connection does."""

    def __init__(self, connection: websocket.WebSocket) -> None:
        self._connection = connection
        # The end of what the program has printed on stderr.
        self.errors = b""

    def close(self) -> None:
        self._connection.shutdown()  # type: ignore[no-untyped-call]

    def read_all(self, text: bytes, seconds: float, max_bytes: int) -> bytes:
        """Gives the program `text`, and returns its output once it has ended or is over a limit."""
        deadline, untrusted = time.monotonic() + seconds, b""
        with _explain_failure():
            self._connection.send_binary(_STDIN + text)
            while len(untrusted) < max_bytes and (left := deadline - time.monotonic()) > 0:
                self._connection.settimeout(left)
                if (data := self._receive()) is None:
                    break
                untrusted += data
        return untrusted

    def relay(self, other: socket.socket) -> None:
        """Joins the program's stdin and stdout to `other`, until either side ends."""
        tls: Any = self._connection.sock
        self._connection.settimeout(STALL_SECONDS)
        other.setblocking(False)
        pending = b""
        with _explain_failure():
            while True:
                # It reads on while `other` takes nothing, or both could wait for ever.
                watch = select.poll()
                watch.register(other, select.POLLIN | (select.POLLOUT if pending else 0))
                watch.register(tls, 0 if pending else select.POLLIN)
                is_buffered = not pending and tls.pending()
                ready = dict(watch.poll(0 if is_buffered else None))
                if ready.get(other.fileno(), 0) & ~select.POLLOUT:
                    if not (data := other.recv(_CHUNK_BYTES)):
                        return
                    self._connection.send_binary(_STDIN + data)
                if is_buffered or tls.fileno() in ready:
                    if pending or (received := self._receive()) is None:
                        return
                    pending = received
                if pending:
                    pending = pending[_send_some(other, pending) :]

    def _receive(self) -> bytes | None:
        """Returns the next piece of stdout, which may be empty, or None at the end."""
        kind, frame = self._connection.recv_data_frame(control_frame=True)
        if kind == websocket.ABNF.OPCODE_CLOSE:
            return None
        data = bytes(frame.data) if kind == websocket.ABNF.OPCODE_BINARY else b""
        if data.startswith(_STDERR):
            self.errors = (self.errors + data[1:])[-MAX_ERROR_BYTES:]
        return data[1:] if data.startswith(_STDOUT) else b""


def _send_some(connection: socket.socket, data: bytes) -> int:
    try:
        return connection.send(data)
    except BlockingIOError:
        return 0


@contextmanager
def _explain_failure() -> Iterator[None]:
    try:
        yield
    except websocket.WebSocketBadStatusException as error:
        message = f"it answered {error.status_code} to a request to run a program in the pod"
        raise ApiRefusal(error.status_code, message) from error
    except (HTTPError, ApiException, websocket.WebSocketException, ValueError) as error:
        cause = str(getattr(error, "reason", None) or error).rpartition(">: ")[2]
        raise ConnectionError(f"the cluster's API server does not answer ({cause})") from error
