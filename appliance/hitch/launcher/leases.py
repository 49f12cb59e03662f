"""The sandboxes that the bridge holds now, and the connections that must end with each."""

import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from hitch.launcher.projects import Refused
from hitch.launcher.sandboxes import Sandbox


class Leases:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._held: dict[str, tuple[Sandbox, set[socket.socket]]] = {}

    @contextmanager
    def held(self, sandbox: Sandbox) -> Iterator[None]:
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
    def joined(self, slot: str, connection: socket.socket) -> Iterator[Sandbox]:
        """`connection` is shut when the lease ends."""
        with self._lock:
            if slot not in self._held:
                raise Refused("that sandbox is not leased")
            sandbox, connections = self._held[slot]
            connections.add(connection)
        try:
            yield sandbox
        finally:
            with self._lock:
                connections.remove(connection)
