"""Shows a job's TCP servers on the loopback of another pod, for `connect_to`.

The pods have no network, so the connections pass through the bridge, in the frames of `relay.py`.
The job's end reports its ports, and the other end listens on the same ones.
"""

import os
import re
import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

from hitch.sandbox.relay import FrameKind, RelayEnd, connect_to_loopback, start_thread

MAX_PORTS = 64
LOOK_SECONDS = 0.05
# `localhost` has the first and the last, and the sandbox's host name the second.
_ADDRESSES = ("127.0.0.1", "127.0.1.1", "::1")
_LISTENING = re.compile(r":([0-9A-F]{4}) 0+:0000 0A ")


class PodRelay(RelayEnd):
    """One pod's end. `write` sends bytes to the other pod, and `deliver` takes those from it."""

    def __init__(self, write: Callable[[bytes], None], is_job: bool) -> None:
        reading, writing = os.pipe()
        self._arrivals = open(writing, "wb")  # noqa: SIM115
        connect = (lambda port: connect_to_loopback(int(port))) if is_job else None
        super().__init__(open(reading, "rb"), write, connect)  # noqa: SIM115
        self._listeners: dict[int, list[socket.socket]] = {}
        self._has_ended = threading.Event()
        # Set once the job's ports are open here, or the job has ended.
        self.is_ready = threading.Event()
        start_thread(self._run)
        if is_job:
            start_thread(self._report_ports)

    def deliver(self, data: bytes) -> None:
        self._arrivals.write(data)
        self._arrivals.flush()

    def end(self) -> None:
        self._arrivals.close()

    def _run(self) -> None:
        with self._reader:
            self.receive()
        self._has_ended.set()
        self._listen_on(set())
        self.close()

    def _report_ports(self) -> None:
        reported = None
        while not self._has_ended.is_set():
            tables = "".join(each.read_text() for each in Path("/proc/net").glob("tcp*"))
            ports = sorted({int(port, 16) for port in _LISTENING.findall(tables)})[:MAX_PORTS]
            if ports != reported:
                self._send(FrameKind.PORTS, 0, " ".join(map(str, reported := ports)).encode())
            self._has_ended.wait(LOOK_SECONDS)

    def _handle(self, kind: int, number: int, untrusted: bytes) -> bool:
        if kind == FrameKind.PORTS and not self._connect:
            self._listen_on(set(map(int, untrusted.split()[:MAX_PORTS])))
            return True
        return super()._handle(kind, number, untrusted)

    def _listen_on(self, ports: set[int]) -> None:
        for port in self._listeners.keys() - ports:
            for listener in self._listeners.pop(port):
                with listener:
                    listener.shutdown(socket.SHUT_RDWR)  # This ends its thread's wait.
        for port in ports - self._listeners.keys():
            self._listeners[port] = []
            for address in _ADDRESSES:
                family = socket.AF_INET6 if ":" in address else socket.AF_INET
                with suppress(OSError):  # The command has that port itself.
                    listener = socket.create_server((address, port), family=family)
                    self._listeners[port].append(listener)
                    start_thread(partial(self.accept, listener, b"%d" % port))
        self.is_ready.set()
