"""Stand-ins for a company's git server and HTTP proxy, on loopback."""

import os
import socket
import ssl
import subprocess
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from urllib.parse import urlsplit

from support.index import BASIC


@contextmanager
def _serve(handler, identity=None):
    handler.log_message = lambda *_: None
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        if identity:
            tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            tls.load_cert_chain(identity)
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        Thread(target=server.serve_forever, daemon=True).start()
        yield server.server_port
        server.shutdown()


def serving_git(folder, identity):
    """Serves the repositories in `folder` over HTTPS, to those who log in. It yields the port."""

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_GET(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            if self.headers["Authorization"] != f"Basic {BASIC}":
                return self.send_error(401)
            path, _, query = self.path.partition("?")
            variables = {
                "PATH": os.environ["PATH"],
                "GIT_PROJECT_ROOT": str(folder),
                "GIT_HTTP_EXPORT_ALL": "1",
                "GIT_PROTOCOL": self.headers.get("Git-Protocol", ""),
                "REQUEST_METHOD": self.command,
                "PATH_INFO": path.replace(".git/", "/"),
                "QUERY_STRING": query,
                "CONTENT_TYPE": self.headers.get("Content-Type", ""),
                "HTTP_CONTENT_ENCODING": self.headers.get("Content-Encoding", ""),
            }
            command = ["git", "http-backend"]
            done = subprocess.run(command, input=body, env=variables, capture_output=True)
            head, _, data = done.stdout.partition(b"\r\n\r\n")
            status = b"404 Not Found" if b"Status:" in head else b"200 OK"
            reply = b"HTTP/1.1 %s\r\nContent-Length: %d\r\n%s\r\n\r\n" % (status, len(data), head)
            return self.wfile.write(reply + data)

        do_POST = do_GET

    return _serve(Handler, identity)


def serving_proxy(ports, asked):
    """Tunnels, for those who log in, to the names in `ports` and nowhere else. It yields the port.

    Only it can resolve those names. Each that it connects to is added to `asked`.
    """

    class Handler(BaseHTTPRequestHandler):
        def do_CONNECT(self):
            name = urlsplit(f"//{self.path}").hostname
            if self.headers["Proxy-Authorization"] != f"Basic {BASIC}":
                return self.send_error(407)
            if name not in ports:
                return self.send_error(403)
            asked.add(name)
            with socket.create_connection(("127.0.0.1", ports[name])) as remote:
                self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
                Thread(target=_copy, args=(self.connection, remote), daemon=True).start()
                return _copy(remote, self.connection)

    return _serve(Handler)


def _copy(source, sink):
    with suppress(OSError):
        while data := source.recv(65536):
            sink.sendall(data)
        sink.shutdown(socket.SHUT_WR)
