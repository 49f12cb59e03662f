"""Passes TCP connections on to a port of the loopback. It counts their bytes, and can cut them."""

import socket
import threading
from contextlib import suppress


class Forwarder:
    def __init__(self, target_port, listener=None):
        self._target = ("127.0.0.1", target_port)
        self._listener = listener or socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        # By the clients.
        self.bytes_sent = self.bytes_received = 0
        # While this is clear, connections stay open and nothing passes.
        self.is_flowing = threading.Event()
        self.is_flowing.set()
        self._sockets = set()
        threading.Thread(target=self._accept, daemon=True).start()

    def cut(self):
        """Breaks every open connection."""
        for each in list(self._sockets):
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)

    def _accept(self):
        while True:
            client = self._listener.accept()[0]
            threading.Thread(target=self._serve, args=[client], daemon=True).start()

    def _serve(self, client):
        with suppress(OSError), client, socket.create_connection(self._target) as server:
            self._sockets |= {client, server}
            back = threading.Thread(target=self._copy, args=[server, client, False], daemon=True)
            back.start()
            self._copy(client, server, True)
            back.join()
            self._sockets -= {client, server}

    def _copy(self, source, target, is_sent):
        with suppress(OSError):
            target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(1 << 18):
                self.is_flowing.wait()
                if is_sent:
                    self.bytes_sent += len(data)
                else:
                    self.bytes_received += len(data)
                target.sendall(data)
        for each in (source, target):
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
