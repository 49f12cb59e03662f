"""`hitch mcp`: relays MCP messages from stdio to the bridge, like those of any other client."""

import json
import socket
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from dataclasses import dataclass, field
from http.client import HTTPConnection, HTTPException
from typing import Any, BinaryIO
from urllib.parse import quote

from hitch.common.errors import Code, HitchError
from hitch_cli.deploy.stack import Stack

MAX_MESSAGE_BYTES = 8 * 1024 * 1024
MAX_IN_FLIGHT = 32
ANSWER_SECONDS = 60

_VERSION = "io.modelcontextprotocol/protocolVersion"
_NOT_JSON, _NOT_A_REQUEST, _FAILED = -32700, -32600, -32603


@dataclass(frozen=True)
class RelayTarget:
    """The bridge's public port on loopback, and an access token for it."""

    port: int
    token: str = field(repr=False)


class RelayTargetFinder:
    """Finds the bridge for each message, and gets a new token when the last one was refused."""

    def __init__(self, scopes: list[str]) -> None:
        self._request: dict[str, object] = {"scope": scopes}
        self._lock = threading.Lock()
        self._token = ""

    def __call__(self, was_refused: bool) -> RelayTarget:
        with self._lock:
            # Looked up each time: after a stop, another program could have taken the port.
            stack = Stack.current()
            port = stack.public_port()
            if was_refused or not self._token or port is None:
                minted = stack.admin_client().post("token", **self._request)
                self._token = minted["accessToken"]
                # The next token continues this grant, so the client keeps its jobs.
                if grant_id := minted.get("grantId"):
                    self._request["grantId"] = grant_id
            return RelayTarget(port or stack.public_port() or 0, self._token)


class McpRelay:
    def __init__(self, find: Callable[[bool], RelayTarget], replies: BinaryIO) -> None:
        """`find` is called for each message, with whether the last token was refused."""
        self._find = find
        self._replies = replies
        self._writing = threading.Lock()
        # The protocol version that `initialize` agreed on. A modern client skips that step.
        self._protocol_version: str | None = None
        self._in_flight: dict[str, HTTPConnection] = {}

    def run(self, requests: BinaryIO) -> None:
        slots = threading.Semaphore(MAX_IN_FLIGHT)
        with ThreadPoolExecutor(MAX_IN_FLIGHT) as threads:
            while line := requests.readline(MAX_MESSAGE_BYTES + 1):
                if len(line) > MAX_MESSAGE_BYTES:
                    while line and not line.endswith(b"\n"):
                        line = requests.readline(MAX_MESSAGE_BYTES)
                    self._fail(None, _NOT_A_REQUEST, f"A message may be {MAX_MESSAGE_BYTES} bytes.")
                elif line.strip() and (message := self._parse_request(line)):
                    slots.acquire()
                    answering = threads.submit(self._answer, message, line)
                    answering.add_done_callback(lambda _: slots.release())

    def _parse_request(self, line: bytes) -> dict[str, Any] | None:
        try:
            message = json.loads(line)
        except (ValueError, RecursionError):
            self._fail(None, _NOT_JSON, "Each line has to be one JSON-RPC message.")
            return None
        match message:
            case {"method": str(), "id": str() | int()}:
                return dict(message)
            case {"method": "notifications/cancelled", "params": {"requestId": cancelled}}:
                self._cancel(cancelled)
            case {"method": str()}:
                pass  # The bridge keeps no session for a notification to change.
            case _:
                self._fail(None, _NOT_A_REQUEST, "That is not a JSON-RPC request.")
        return None

    def _cancel(self, request_id: object) -> None:
        """Closes the request's connection.

        The bridge then knows that the result was not delivered, and a retry gets the same job.
        """
        if (connection := self._in_flight.pop(repr(request_id), None)) and connection.sock:
            with suppress(OSError):
                connection.sock.shutdown(socket.SHUT_RDWR)

    def _answer(self, message: dict[str, Any], line: bytes) -> None:
        try:
            status, reply = self._post(self._find(False), message, line)
            if status == 401:
                status, reply = self._post(self._find(True), message, line)
        except HitchError as error:
            self._fail(message["id"], _FAILED, f"{error.message} {error.hint}")
            return
        except OSError as error:
            self._fail(message["id"], _FAILED, f"hitch cannot be reached: {error}")
            return
        match reply:
            case None:
                pass
            case {"result": {"protocolVersion": str(version)}}:
                self._protocol_version = version
                self._send(reply)
            case {"jsonrpc": _}:
                self._send(reply | {"id": message["id"]})
            case _:
                self._fail(message["id"], _FAILED, f"The bridge answered {status}.")

    def _post(self, target: RelayTarget, message: dict[str, Any], line: bytes) -> tuple[int, Any]:
        """Returns the status and the reply, which is None if the request was cancelled."""
        key = repr(message["id"])
        with closing(
            HTTPConnection("127.0.0.1", target.port, timeout=ANSWER_SECONDS)
        ) as connection:
            self._in_flight[key] = connection
            try:
                connection.request("POST", "/mcp", line, self._headers(target, message))
                response = connection.getresponse()
                return response.status, json.loads(response.read())
            except (OSError, HTTPException, ValueError) as error:
                if key not in self._in_flight:
                    return 0, None
                hint = "See `hitch doctor`."
                raise HitchError(Code.NOT_RUNNING, "The bridge does not answer.", hint) from error
            finally:
                self._in_flight.pop(key, None)

    def _headers(self, target: RelayTarget, message: dict[str, Any]) -> dict[str, str]:
        headers = {"Mcp-Method": message["method"], "MCP-Protocol-Version": self._protocol_version}
        match message:
            case {"params": {"_meta": {**meta}}} if isinstance(meta.get(_VERSION), str):
                headers["MCP-Protocol-Version"] = meta[_VERSION]
        match message:
            case {"params": {"name": str(name)}}:
                headers["Mcp-Name"] = name
        return {
            # Quoted, so that a client's text cannot end a header.
            **{name: quote(text[:200], errors="replace") for name, text in headers.items() if text},
            "Authorization": f"Bearer {target.token}",
            "Content-Type": "application/json",
            "Accept": "application/json, text/event-stream",
        }

    def _fail(self, request_id: object, code: int, text: str) -> None:
        self._send({"jsonrpc": "2.0", "id": request_id, "error": {"code": code, "message": text}})

    def _send(self, message: dict[str, Any]) -> None:
        with self._writing:
            self._replies.write(json.dumps(message).encode() + b"\n")
            self._replies.flush()
