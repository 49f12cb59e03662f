"""The proxy of a fetch, between a client and listeners that the test starts on loopback."""

import socket
import ssl
from contextlib import ExitStack, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from urllib.parse import urlsplit

import pytest
import requests

from hitch.common import local_addresses
from hitch.common.local_addresses import is_local
from hitch.environments import proxy
from hitch.environments.proxy import AddressToken, FetchProxy, IndexRoute, ProxyConfig
from hitch_cli.admin.environments.network import make_certificates

LOGIN = "Bearer the-login"


class Recorder(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        self.server.seen.append((self.command, self.path, self.headers))
        self.send_response(200)
        self.send_header("Set-Cookie", "session=1")
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        self.wfile.write(b"2\r\nok\r\n0\r\n\r\n")

    do_POST = do_PUT = do_GET

    def log_message(self, *_):
        pass


@contextmanager
def running(server):
    with server:
        Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def listen(stack, tmp_path, monkeypatch):
    def start(scheme="http", is_trusted=True):
        server = ThreadingHTTPServer(("127.0.0.1", 0), Recorder)
        server.seen, server.url = [], f"{scheme}://127.0.0.1:{server.server_port}"
        if scheme == "https":
            authority, identity = make_certificates(["127.0.0.1"])
            (tmp_path / "server.pem").write_bytes(identity)
            (ca := tmp_path / "server-ca.pem").write_bytes(authority)
            if is_trusted:
                monkeypatch.setenv("SSL_CERT_FILE", str(ca))
            tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            tls.load_cert_chain(tmp_path / "server.pem")
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        return stack.enter_context(running(server))

    return start


@pytest.fixture
def connect(stack, tmp_path):
    """Starts a proxy, and returns a client of it."""

    def start(*routes, upstream=None):
        authority, identity = make_certificates(["127.0.0.1"])
        config = ProxyConfig(routes=routes, upstream=upstream or {}, identity=identity.decode())
        listener = socket.create_server(("127.0.0.1", 0))
        server = stack.enter_context(running(FetchProxy(listener, config, tmp_path)))
        (ca := tmp_path / "proxy-ca.pem").write_bytes(authority)
        client = stack.enter_context(requests.Session())
        client.trust_env, client.verify, client.server = False, str(ca), server
        address = f"http://127.0.0.1:{listener.getsockname()[1]}"
        client.proxies = {"http": address, "https": address}
        return client

    return start


def route(server, **more):
    parts = urlsplit(server.url)
    return IndexRoute(scheme=parts.scheme, host=parts.hostname, port=parts.port, **more)


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost", "2130706433", "[::ffff:127.0.0.1]"])
def test_a_local_address_is_refused_unless_it_is_a_configured_index(listen, connect, host):
    index, other = listen(), listen()
    client = connect(route(index))
    assert client.get(index.url).text == "ok"
    assert client.get(f"http://{host}:{other.server_port}").status_code == 403
    with pytest.raises(requests.exceptions.ProxyError, match="403"):
        client.get(f"https://{host}:{other.server_port}")
    assert (other.seen, len(client.server.refused)) == ([], 2)


def test_from_a_virtual_machine_only_an_index_is_reached_on_the_owners_loopback(listen, connect):
    index, other = listen(), listen()
    # Nothing listens at this address, which stands for the virtual machine's own loopback.
    inside = "http://127.0.0.2"
    client = connect(route(index).model_copy(update={"host": "127.0.0.2"}))
    client.server.config = client.server.config.model_copy(update={"loopback_name": "127.0.0.1"})
    assert client.get(f"{inside}:{index.server_port}").text == "ok"
    assert client.get(f"{inside}:{other.server_port}").status_code == 403


def test_which_addresses_are_local():
    local = "0.0.0.0 10.1.2.3 100.64.0.1 169.254.0.1 172.31.0.1 192.168.1.1 :: ::1 fd00::1"
    local += " fe80::1 ::ffff:10.0.0.1 64:ff9b::a00:1 2002:a00:1::"
    assert all(map(is_local, local.split()))
    # Addresses for documentation stand for public ones.
    assert not any(map(is_local, ["198.51.100.7", "2001:db8::7"]))


def test_a_public_address_on_the_machines_own_link_is_local(monkeypatch):
    tables = {
        "route": ["Iface", "eth0 006433C6 00000000 1 0 0 0 00FFFFFF", "tun0 0 0 1 0 0 0 00000080"],
        "ipv6_route": [f"20010db8{'0' * 24} 40 0 0 {'0' * 32}"],
    }
    monkeypatch.setattr(local_addresses, "_read_table", tables.get)
    found = map(is_local, ["198.51.100.7", "2001:db8::7", "198.51.101.7", "2001:db8:1::7"])
    assert list(found) == [True, True, False, False]


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_the_login_goes_only_with_requests_that_read_from_its_path(listen, connect, scheme):
    index = listen(scheme)
    client = connect(route(index, login=LOGIN, path="/own/"))
    for path in ("/own/a", "/other", "/own/%2e%2e%2fother", "/own/b"):
        reply = client.get(index.url + path)
        assert (reply.text, "Set-Cookie" in reply.headers) == ("ok", False)
    assert [headers["Authorization"] for *_, headers in index.seen] == [LOGIN, None, None, LOGIN]
    assert not any(client.request(m, f"{index.url}/own/a").ok for m in ("POST", "PUT"))
    assert len(index.seen) == 4


def test_a_token_is_put_into_its_own_address_and_taken_out_of_replies(listen, connect, monkeypatch):
    def echo(self):
        self.server.seen.append(self.path)
        self.send_response(200)
        self.send_header("Link", self.path)
        self.send_header("Content-Type", "application/json")
        if "compress" in self.path:
            self.send_header("Content-Encoding", "gzip")
        self.send_header("Content-Length", str(3 * len(self.path)))
        self.end_headers()
        self.wfile.write(3 * self.path.encode())

    monkeypatch.setattr(Recorder, "do_GET", echo)
    monkeypatch.setattr(proxy, "_CHUNK_BYTES", 5)
    index, other = listen("https"), listen()
    token = AddressToken(after="/t/", secret="Secret123456", placeholder="hitchmask0xx")
    client = connect(route(index, tokens=[token]), route(other))
    reply = client.get(f"{index.url}/t/hitchmask0xx/a")
    assert (reply.text, reply.headers["Link"]) == (3 * "/t/hitchmask0xx/a", "/t/hitchmask0xx/a")
    assert index.seen.pop() == "/t/Secret123456/a"
    for path in ("/theirs/hitchmask0xx/a", "/t/hitchmask0xx/%2e%2e%2ftheirs"):
        client.get(index.url + path)
    client.get(f"{other.url}/t/hitchmask0xx/a")
    assert ["Secret" in path for path in index.seen + other.seen] == [False] * 3
    assert client.get(f"{index.url}/t/hitchmask0xx/compress").status_code == 502


def test_the_host_header_cannot_send_a_login_elsewhere(listen, connect):
    index = listen("https")
    connect(route(index, login=LOGIN)).get(index.url, headers={"Host": "elsewhere.test"})
    assert index.seen[0][2]["Host"] == urlsplit(index.url).netloc


def test_no_login_goes_to_a_server_whose_certificate_is_not_trusted(listen, connect):
    index = listen("https", is_trusted=False)
    assert connect(route(index, login=LOGIN)).get(index.url).status_code == 502
    assert index.seen == []


def test_the_owners_proxy_is_used_but_not_to_reach_local_addresses(listen, connect):
    upstream, index, other = listen(), listen(), listen()
    client = connect(route(index), upstream={"http": upstream.url.replace("//", "//me:pw@")})
    assert client.get(f"{index.url}/a").text == "ok"
    assert client.get(other.url).status_code == 403
    [(_, path, headers)] = upstream.seen
    assert (path, headers["Proxy-Authorization"]) == (f"{index.url}/a", "Basic bWU6cHc=")
    assert index.seen == other.seen == []
