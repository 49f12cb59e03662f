"""A reverse proxy that ends TLS, as a tunnel's edge or an owner's proxy does. Standard library."""

import ssl
import threading
from contextlib import closing
from http.client import HTTPConnection, HTTPException
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

HOP_BY_HOP = ("connection", "keep-alive", "transfer-encoding", "content-length")


class Edge(ThreadingHTTPServer):
    def __init__(self, listen, pem, origin):
        super().__init__(listen, _Forward)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(pem)
        self.socket = context.wrap_socket(self.socket, server_side=True)
        self.origin = urlsplit(origin).netloc
        threading.Thread(target=self.serve_forever, daemon=True).start()


class _Forward(BaseHTTPRequestHandler):
    def forward(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        # `Host` goes on as the client sent it.
        headers = {k: v for k, v in self.headers.items() if k.lower() not in HOP_BY_HOP}
        headers |= {"X-Forwarded-For": self.client_address[0], "X-Forwarded-Proto": "https"}
        try:
            with closing(HTTPConnection(self.server.origin, timeout=60)) as origin:
                origin.request(self.command, self.path, body, headers)
                response = origin.getresponse()
                content = response.read()
        except (OSError, HTTPException):
            self.send_error(502)
            return
        self.send_response_only(response.status)
        for name, value in response.getheaders():
            if name.lower() not in HOP_BY_HOP:
                self.send_header(name, value)
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_POST = do_DELETE = forward

    def log_message(self, *arguments):
        pass
