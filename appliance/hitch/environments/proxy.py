"""The HTTP proxy that is all the network of a build's fetch phase.

It refuses this machine and its local network, except for the indexes that the owner has configured.
It holds their logins and adds them to requests that only read, so no installer ever has one. For a
token that is part of an index's address, installers have a placeholder, which it swaps both ways.

As a program it has two parts. `listen` runs on the fetch's loopback, and hands a listening socket
to `serve`, which runs on the host's network.
"""

import http.client
import ipaddress
import os
import re
import select
import socket
import ssl
import sys
import threading
import time
from base64 import b64encode
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, suppress
from functools import lru_cache, partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from urllib.parse import SplitResult, unquote, urlsplit
from urllib.request import proxy_bypass_environment  # type: ignore[attr-defined]

from hitch.common.local_addresses import is_local
from hitch.common.values import Value

PORT = 3128
CONFIG_VARIABLE = "HITCH_PROXY"
# Go uses no proxy for a loopback address, so it gets such an index's with this after the host.
LOOPBACK_SUFFIX = ".hitch.invalid"
# In the volume that both parts have.
HANDOVER = "/tmp/handover"
CA_FILE = "/tmp/hitch-ca.pem"
REFUSALS = "/tmp/refused"

IDLE_SECONDS = 300
MAX_BODY_BYTES = 16 * 2**20
MAX_REFUSALS = 20

_CHUNK_BYTES = 256 * 1024
_PAGE_TYPES = re.compile(r"^text/|json|html|xml", re.IGNORECASE)
_HOP_HEADERS = frozenset(
    {"connection", "expect", "host", "keep-alive", "te", "transfer-encoding", "upgrade"}
    | {"proxy-authorization", "proxy-connection"}
)


class AddressToken(Value):
    """A token in an index's path or query."""

    # What comes between the host and the token, as installers spell it.
    after: str
    secret: str
    # It has the token's length, so that no reply changes size.
    placeholder: str


class IndexRoute(Value):
    """An address that the owner has configured."""

    scheme: str
    host: str
    port: int
    # The header Authorization, for the paths that start with `path`.
    login: str | None = None
    path: str = "/"
    tokens: tuple[AddressToken, ...] = ()

    @property
    def is_read_by_proxy(self) -> bool:
        """Behind a proxy, npm checks the certificate of an IP address for the name localhost."""
        return bool(self.login or self.tokens) or self.host.replace(".", "").isdigit()


class ProxyConfig(Value):
    routes: tuple[IndexRoute, ...]
    # The owner's own proxies: "http", "https" and "no", as `urllib` names them.
    upstream: dict[str, str]
    # Hosts whose certificates the owner does not have checked.
    trusted_hosts: tuple[str, ...] = ()
    # A key and a certificate, in PEM form, for the HTTPS hosts whose requests it reads.
    identity: str = ""
    # The name of the owner's loopback, if the engine is in a virtual machine.
    loopback_name: str | None = None


class RefusedAddress(Exception):
    pass


@lru_cache(maxsize=1000)
def _look_up(host: str) -> list[str]:
    """Asks once for each name. An installer opens hundreds of connections at a time."""
    return [str(each[4][0]) for each in socket.getaddrinfo(host, None, type=socket.SOCK_STREAM)]


class FetchProxy(ThreadingHTTPServer):
    def __init__(self, listener: socket.socket, config: ProxyConfig, home: Path) -> None:
        """`home` is a folder in memory. The environment names the owner's CA bundle."""
        super().__init__(listener.getsockname(), _ProxyHandler, bind_and_activate=False)
        self.socket.close()
        self.socket, self.config = listener, config
        self.refused: set[str] = set()
        self._lookup_lock = threading.Lock()
        self.client_tls = ssl.create_default_context()
        self.client_tls.verify_flags &= ~ssl.VERIFY_X509_STRICT  # As installers do.
        self.server_tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        if config.identity:
            (file := home / "identity.pem").write_text(config.identity)
            self.server_tls.load_cert_chain(file)

    def find_routes(self, target: SplitResult) -> list[IndexRoute]:
        place = (target.scheme, target.hostname, port_of(target))
        return [each for each in self.config.routes if (each.scheme, each.host, each.port) == place]

    def find_tokens(self, target: SplitResult) -> list[AddressToken]:
        return [token for route in self.find_routes(target) for token in route.tokens]

    def connect(self, target: SplitResult) -> socket.socket:
        """Connects to the very address that was checked, or has the owner's proxy connect."""
        host, port, upstream = target.hostname or "", port_of(target), self.find_upstream(target)
        try:
            with self._lookup_lock:
                addresses = _look_up(host)
        except socket.gaierror:
            # Behind a company's proxy, often only the proxy can look up public names.
            if not upstream:
                raise
            addresses = []
        is_unqualified = not addresses and ("." not in host or host.endswith((".local", "host")))
        if (is_unqualified or any(map(is_local, addresses))) and not self.find_routes(target):
            raise RefusedAddress
        if upstream:
            return _connect_through(upstream, target)
        if self.config.loopback_name and ipaddress.ip_address(addresses[0]).is_loopback:
            addresses = [self.config.loopback_name]
        for address in addresses[:-1]:
            with suppress(OSError):
                return socket.create_connection((address, port), IDLE_SECONDS / 30)
        return socket.create_connection((addresses[-1], port), IDLE_SECONDS)

    def find_upstream(self, target: SplitResult) -> SplitResult | None:
        address = self.config.upstream.get(target.scheme)
        if not address or proxy_bypass_environment(target.netloc, self.config.upstream):
            return None
        return urlsplit(address if "//" in address else f"http://{address}")

    def record_refusal(self, target: SplitResult) -> None:
        address = f"{target.scheme}://{target.hostname}:{port_of(target)}"[:300]
        if address not in self.refused and len(self.refused) < MAX_REFUSALS:
            self.refused.add(address)
            print(address, flush=True)

    def handle_error(self, request: Any, client_address: Any) -> None:
        """An installer that hangs up is no fault of the proxy's."""


class _ProxyHandler(BaseHTTPRequestHandler):
    server: FetchProxy
    protocol_version = "HTTP/1.1"
    timeout = IDLE_SECONDS
    disable_nagle_algorithm = True
    # Inside a tunnel that the proxy has opened: where its requests go, and the connection there.
    _origin = ""
    _kept: http.client.HTTPConnection | None = None

    def do_CONNECT(self) -> None:
        target = urlsplit(f"https://{self.path}")
        if self._origin or target.netloc != self.path or "@" in self.path:
            return self.send_error(400)
        # Some installers tunnel plain HTTP too.
        is_plain = bool(self.server.find_routes(target._replace(scheme="http")))
        if is_plain or any(each.is_read_by_proxy for each in self.server.find_routes(target)):
            self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            if not is_plain:
                self.request = self.server.server_tls.wrap_socket(self.request, server_side=True)
            self._origin = f"{'http' if is_plain else 'https'}://{self.path}"
            self.close_connection = False
            return self.setup()
        if remote := self._connect(target):
            with remote:
                self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
                _pipe(self.request, remote)
        self.close_connection = True
        return None

    def do_GET(self) -> None:
        target = urlsplit(self._origin + self.path)
        target = target._replace(netloc=target.netloc.replace(LOOPBACK_SUFFIX, ""))
        is_in_form = self.path.startswith("/" if self._origin else "http://")
        size = int(self.headers.get("Content-Length", 0))
        if not is_in_form or not 0 <= size <= MAX_BODY_BYTES or "Transfer-Encoding" in self.headers:
            return self.send_error(400)
        # Git fetches with a POST. Nothing else that a fetch sends has a body.
        if self.command == "POST" and not target.path.endswith("/git-upload-pack"):
            return self.send_error(405)
        body = self.rfile.read(size) or None
        for _ in range(2):  # The server may have closed the connection that was kept.
            if not (remote := self._kept or self._open(target)):
                return None
            self._kept = None
            try:
                remote.request(self.command, self._spell(target), body, self._headers(target))
                response = remote.getresponse()
            except (OSError, http.client.HTTPException):
                remote.close()
            else:
                return self._relay(response, remote, self.server.find_tokens(target))
        return self.send_error(502, "The server did not answer")

    do_HEAD = do_POST = do_GET

    def _connect(self, target: SplitResult) -> socket.socket | None:
        try:
            return self.server.connect(target)
        except RefusedAddress:
            self.server.record_refusal(target)
            self.send_error(403, "hitch refuses local addresses that are no configured index")
        except (OSError, ValueError, http.client.HTTPException):
            self.send_error(502, "The server cannot be reached")
        return None

    def _open(self, target: SplitResult) -> http.client.HTTPConnection | None:
        if not (link := self._connect(target)):
            return None
        link.settimeout(IDLE_SECONDS)
        if target.scheme == "https":
            is_trusted = {target.hostname, target.netloc} & set(self.server.config.trusted_hosts)
            tls = ssl._create_unverified_context() if is_trusted else self.server.client_tls
            try:
                link = tls.wrap_socket(link, server_hostname=target.hostname)
            except OSError:
                self.send_error(502, "The server's certificate is not trusted")
                return None
        remote = http.client.HTTPConnection(target.hostname or "", port_of(target))
        # It must never connect by itself, to an address that was not checked.
        remote.sock, remote.auto_open = link, False
        return remote

    def _spell(self, target: SplitResult) -> str:
        asked = path = (target.path or "/") + (f"?{target.query}" if target.query else "")
        # Elsewhere on the host, someone else's index may be logging its requests.
        for token in self.server.find_tokens(target):
            if asked.startswith(token.after + token.placeholder) and not _climbs(target):
                start = len(token.after)
                path = path[:start] + token.secret + path[start + len(token.secret) :]
        is_proxied = target.scheme == "http" and self.server.find_upstream(target)
        return f"http://{_authority(target)}{path}" if is_proxied else path

    def _headers(self, target: SplitResult) -> dict[str, str]:
        headers = {k.title(): v for k, v in self.headers.items() if k.lower() not in _HOP_HEADERS}
        headers["Host"] = _authority(target)
        if target.scheme == "http" and (upstream := self.server.find_upstream(target)):
            headers |= _log_in_to(upstream)
        path = unquote(target.path)
        routes = [r for r in self.server.find_routes(target) if r.login and path.startswith(r.path)]
        if routes and not _climbs(target):
            headers["Authorization"] = max(routes, key=lambda each: len(each.path)).login or ""
        if self.server.find_tokens(target):
            headers["Accept-Encoding"] = "identity"
        return headers

    def _relay(
        self,
        response: http.client.HTTPResponse,
        remote: http.client.HTTPConnection,
        tokens: Sequence[AddressToken],
    ) -> None:
        # A package is left as it is, or its checksum would fail.
        is_page = bool(tokens and _PAGE_TYPES.search(response.getheader("Content-Type", "")))
        if is_page and response.getheader("Content-Encoding", "identity") != "identity":
            remote.close()
            return self.send_error(502, "The index compressed a page that may hold its token")
        is_chunked = response.length is None
        self.send_response_only(response.status, response.reason)
        for name, value in response.getheaders():
            # A cookie may stand for the login.
            if name.lower() not in (*_HOP_HEADERS, "set-cookie"):
                self.send_header(name, _mask(value.encode("latin-1"), tokens).decode("latin-1"))
        if is_chunked:
            self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        with closing(response):
            chunks = iter(partial(response.read1, _CHUNK_BYTES), b"")
            for data in filter(None, _mask_stream(chunks, tokens) if is_page else chunks):
                self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data) if is_chunked else data)
        self.wfile.write(b"0\r\n\r\n" if is_chunked else b"")
        # A reply that was cut short must look so.
        self.close_connection |= bool(response.length)
        if self._origin and not response.will_close:
            self._kept = remote
        else:
            remote.close()
        return None

    def log_message(self, format: str, *args: Any) -> None:
        pass


def port_of(address: SplitResult) -> int:
    return address.port or (443 if address.scheme == "https" else 80)


def basic_login(user: str, password: str) -> str:
    return f"Basic {b64encode(f'{user}:{password}'.encode()).decode()}"


def _climbs(target: SplitResult) -> bool:
    return any(part.startswith("..") for part in re.split(r"[/\\]", unquote(target.path)))


def _mask(data: bytes, tokens: Sequence[AddressToken]) -> bytes:
    for token in tokens:
        data = data.replace(token.secret.encode(), token.placeholder.encode())
    return data


def _mask_stream(chunks: Iterable[bytes], tokens: Sequence[AddressToken]) -> Iterator[bytes]:
    """Holds back the end of each chunk, where a token may have begun."""
    longest, rest = max(len(token.secret) for token in tokens), b""
    for chunk in chunks:
        data = _mask(rest + chunk, tokens)
        rest = data[-longest:]
        yield data[:-longest]
    yield rest


def _authority(target: SplitResult) -> str:
    return target.netloc.rpartition("@")[2].removesuffix(
        ":443" if target.scheme == "https" else ":80"
    )


def _log_in_to(upstream: SplitResult) -> dict[str, str]:
    if upstream.username is None:
        return {}
    login = basic_login(unquote(upstream.username), unquote(upstream.password or ""))
    return {"Proxy-Authorization": login}


def _connect_through(upstream: SplitResult, target: SplitResult) -> socket.socket:
    """Returns a connection to the owner's proxy, which for HTTPS is a tunnel to the target."""
    if upstream.scheme != "http":
        raise OSError("the owner's proxy does not speak plain HTTP")
    link = http.client.HTTPConnection(upstream.hostname or "", port_of(upstream), IDLE_SECONDS)
    if target.scheme == "https":
        link.set_tunnel(target.hostname or "", port_of(target), _log_in_to(upstream))
    link.connect()
    return link.sock


def _pipe(one: socket.socket, other: socket.socket) -> None:
    """Copies bytes both ways, until either side closes or both are idle."""
    watch, peers = select.poll(), {one.fileno(): (one, other), other.fileno(): (other, one)}
    for each in (one, other):
        each.settimeout(IDLE_SECONDS)
        watch.register(each, select.POLLIN)
    while ready := watch.poll(IDLE_SECONDS * 1000):
        for source, sink in (peers[descriptor] for descriptor, _ in ready):
            if not (data := source.recv(_CHUNK_BYTES)):
                return
            sink.sendall(data)


def listen() -> None:
    """Opens the proxy's port on this container's loopback, and hands it over."""
    deadline = time.monotonic() + 60
    listener = socket.create_server(("127.0.0.1", PORT), backlog=512)
    with socket.socket(socket.AF_UNIX) as link:
        while link.connect_ex(HANDOVER):
            if time.monotonic() > deadline:
                sys.exit("The proxy did not start.")
            time.sleep(0.02)
        socket.send_fds(link, [b"."], [listener.fileno()])
        link.recv(1)


def serve() -> None:
    config = ProxyConfig.model_validate_json(os.environ[CONFIG_VARIABLE])
    with (
        socket.create_server(HANDOVER, family=socket.AF_UNIX) as server,
        server.accept()[0] as link,
    ):
        listener = socket.socket(fileno=socket.recv_fds(link, 1, 1)[1][0])
    with open(REFUSALS, "w") as sys.stdout:
        FetchProxy(listener, config, Path.home()).serve_forever()


if __name__ == "__main__":
    {"listen": listen, "serve": serve}[sys.argv[1]]()
