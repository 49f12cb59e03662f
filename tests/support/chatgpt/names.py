"""https names for servers on this machine: a proxy that knows only them, and a trusted key."""

import hashlib
import socket
import sqlite3
import ssl
import threading
from contextlib import closing, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from multiprocessing.connection import wait

# The store that Chromium's own "import a certificate" fills, under the profile's folder.
CERTIFICATES = "Default/ServerCertificate"
_SCHEMA = """
CREATE TABLE meta(key LONGVARCHAR NOT NULL UNIQUE PRIMARY KEY, value LONGVARCHAR);
INSERT INTO meta VALUES ('version', '1'), ('last_compatible_version', '1');
CREATE TABLE certificates(
    sha256hash_hex TEXT PRIMARY KEY, der_cert BLOB NOT NULL, trust_settings BLOB NOT NULL
);
"""
_TRUSTED = bytes.fromhex("0a020803")


def certificates(pem):
    """The bytes of a store that trusts this one."""
    der = ssl.PEM_cert_to_DER_cert(ssl.PEM_HEADER + pem.read_text().split(ssl.PEM_HEADER)[1])
    with closing(sqlite3.connect(":memory:", isolation_level=None)) as store:
        store.executescript(_SCHEMA)
        row = hashlib.sha256(der).hexdigest(), der, _TRUSTED
        store.execute("INSERT INTO certificates VALUES (?, ?, ?)", row)
        return store.serialize()


class Proxy(ThreadingHTTPServer):
    """`names` maps a hostname to the address of its TLS server. Any other is refused."""

    def __init__(self, host):
        super().__init__((host, 0), _Tunnel)
        self.names = {}
        self.url = f"http://{host}:{self.server_port}"
        threading.Thread(target=self.serve_forever, daemon=True).start()


class _Tunnel(BaseHTTPRequestHandler):
    def do_CONNECT(self):
        if not (address := self.server.names.get(self.path.removesuffix(":443"))):
            self.send_error(403)
            return
        with socket.create_connection(address) as far, suppress(OSError):
            self.send_response(200)
            self.end_headers()
            other = {far: self.connection, self.connection: far}
            while data := (ready := wait(other)[0]).recv(65536):
                other[ready].sendall(data)

    def log_message(self, *arguments):
        pass
