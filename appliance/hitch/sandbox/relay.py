"""Carries the TCP connections of `hitch forward` over one pair of byte streams.

One end is on the host, and accepts connections. The other is this module as a program, in a
container on the job's loopback, and connects to one port there. Only the host's end can open a
connection, so nothing that arrives from the container makes it connect anywhere.

Each connection has its own window, so one whose reader stalls holds up no other.
"""

import os
import socket
import struct
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from enum import IntEnum
from functools import partial
from itertools import count
from queue import SimpleQueue
from typing import IO

MAX_CONNECTIONS = 64
CONNECT_SECONDS = 10
CHUNK_BYTES = 64 * 1024
# How many chunks of one connection may be on their way, in each direction.
WINDOW_CHUNKS = 8
# The container sends this first.
READY = b"ready\n"
# A frame's kind, its connection's number, and the length of the data that follows.
HEADER = struct.Struct("!BQI")


class FrameKind(IntEnum):
    # Its data, if any, says where to connect.
    OPEN = 1
    # Nothing listens on the job's port.
    REFUSED = 2
    DATA = 3
    # One chunk has been delivered, so one more may be sent.
    DELIVERED = 4
    # The sender has no more data.
    END = 5
    # The sender can deliver no more data.
    STOP = 6
    # Between two pods: the ports on which the job listens.
    PORTS = 7


@dataclass
class _RelayedConnection:
    number: int
    local: socket.socket | None = None
    # Chunks to deliver. An empty one ends them.
    inbox: SimpleQueue[bytes] = field(default_factory=SimpleQueue)
    window: threading.Semaphore = field(default_factory=partial(threading.Semaphore, WINDOW_CHUNKS))
    is_stopped: bool = False

    def stop_reading(self) -> None:
        self.is_stopped = True
        self.window.release()
        if self.local:
            with suppress(OSError):
                self.local.shutdown(socket.SHUT_RD)


class RelayEnd:
    """One end of the relay. Only the end that is given `connect` obeys a request to open."""

    def __init__(
        self,
        reader: IO[bytes],
        write: Callable[[bytes], object],
        connect: Callable[[bytes], socket.socket] | None = None,
        on_refused: Callable[[], None] = lambda: None,
    ) -> None:
        self._reader, self._write = reader, write
        self._connect, self._on_refused = connect, on_refused
        self._write_lock = threading.Lock()
        self._connections: dict[int, _RelayedConnection] = {}
        self._numbers = count()

    def accept(self, listener: socket.socket, target: bytes = b"") -> None:
        """Relays each connection to `listener`, until it fails. Those over the limit wait."""
        room = threading.Semaphore(MAX_CONNECTIONS)

        def carry(connection: _RelayedConnection, local: socket.socket) -> None:
            try:
                self._carry(connection, local)
            finally:
                room.release()

        with suppress(OSError):
            for number in self._numbers:
                room.acquire()
                local = _accept_next(listener)
                connection = self._connections[number] = _RelayedConnection(number)
                self._send(FrameKind.OPEN, number, target)
                start_thread(partial(carry, connection, local))

    def receive(self) -> None:
        """Handles frames until the other end closes, or breaks the protocol.

        It never waits for a socket or for the other end, so the two cannot block each other.
        """
        with suppress(OSError):
            while len(header := self._reader.read(HEADER.size)) == HEADER.size:
                kind, number, size = HEADER.unpack(header)
                if size > CHUNK_BYTES or not self._handle(kind, number, self._reader.read(size)):
                    return

    def close(self) -> None:
        """Ends every connection, once `receive` has returned."""
        for connection in list(self._connections.values()):
            connection.stop_reading()
            connection.inbox.put(b"")

    def _handle(self, kind: int, number: int, untrusted: bytes) -> bool:
        """Returns False if the frame breaks the protocol."""
        if kind == FrameKind.OPEN:
            if not self._connect:
                return False
            opened = self._connections[number] = _RelayedConnection(number)
            start_thread(partial(self._open, opened, partial(self._connect, untrusted)))
        elif connection := self._connections.get(number):
            if kind == FrameKind.REFUSED:
                self._on_refused()
            if kind in (FrameKind.STOP, FrameKind.REFUSED):
                connection.stop_reading()
            if kind in (FrameKind.DATA, FrameKind.END, FrameKind.REFUSED):
                connection.inbox.put(untrusted)
            if kind == FrameKind.DELIVERED:
                connection.window.release()
            return connection.inbox.qsize() <= WINDOW_CHUNKS + 1
        return True

    def _open(self, connection: _RelayedConnection, connect: Callable[[], socket.socket]) -> None:
        try:
            local = connect()
        except OSError:
            del self._connections[connection.number]
            self._send(FrameKind.REFUSED, connection.number)
        else:
            self._carry(connection, local)

    def _carry(self, connection: _RelayedConnection, local: socket.socket) -> None:
        """Moves data both ways, until each direction has ended."""
        with local:
            connection.local = local
            with suppress(OSError):
                local.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            delivery = start_thread(partial(self._deliver, connection, local))
            with suppress(OSError):
                while not connection.is_stopped and (data := local.recv(CHUNK_BYTES)):
                    connection.window.acquire()
                    if not connection.is_stopped:
                        self._send(FrameKind.DATA, connection.number, data)
            self._send(FrameKind.END, connection.number)
            delivery.join()
            del self._connections[connection.number]

    def _deliver(self, connection: _RelayedConnection, local: socket.socket) -> None:
        try:
            while data := connection.inbox.get():
                local.sendall(data)
                self._send(FrameKind.DELIVERED, connection.number)
            local.shutdown(socket.SHUT_WR)
        except OSError:
            self._send(FrameKind.STOP, connection.number)

    def _send(self, kind: FrameKind, number: int, data: bytes = b"") -> None:
        # If the other end is gone, `receive` returns.
        with self._write_lock, suppress(OSError):
            self._write(HEADER.pack(kind, number, len(data)) + data)


def start_thread(work: Callable[[], object]) -> threading.Thread:
    thread = threading.Thread(target=work, daemon=True)
    thread.start()
    return thread


def connect_to_loopback(port: int) -> socket.socket:
    """Tries both addresses, since a server that listens on `localhost` may have taken either."""
    try:
        connection = socket.create_connection(("127.0.0.1", port), CONNECT_SECONDS)
    except ConnectionRefusedError:
        connection = socket.create_connection(("::1", port), CONNECT_SECONDS)
    connection.settimeout(None)
    return connection


def _accept_next(listener: socket.socket) -> socket.socket:
    while True:
        with suppress(ConnectionAbortedError):  # The client left while it waited.
            return listener.accept()[0]


def _write_stdout(data: bytes) -> None:
    sys.stdout.buffer.write(data)
    sys.stdout.buffer.flush()


if __name__ == "__main__":
    _write_stdout(READY)
    _port = int(sys.argv[1])
    RelayEnd(sys.stdin.buffer, _write_stdout, lambda _: connect_to_loopback(_port)).receive()
    # An ordinary exit would wait for any thread that is blocked on stdout.
    os._exit(0)
