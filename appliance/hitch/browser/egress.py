"""The proxy that takes all of Chromium's connections, and refuses those to a local address.

It speaks SOCKS5, so a page, a redirect and a WebSocket each arrive as one host and port.
"""

import asyncio
import socket
from collections.abc import AsyncIterator, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, asynccontextmanager, closing, contextmanager, suppress
from urllib.parse import SplitResult, unquote, urlsplit

from hitch.common.local_addresses import is_local
from hitch.environments.proxy import RefusedAddress, basic_login, port_of

CONNECT_SECONDS = 30
# For each address of a name but the last.
ADDRESS_SECONDS = 5
# Behind the owner's proxy, often only that proxy can look up public names.
PROXIED_LOOKUP_SECONDS = 2

_Streams = tuple[asyncio.StreamReader, asyncio.StreamWriter]
_FAILURES = (OSError, EOFError, ValueError, asyncio.LimitOverrunError, RefusedAddress)
_CONNECT_BY_NAME = b"\5\1\0\3"
_GRANTED, _REFUSED = (b"\5%c\0\1" % status + bytes(6) for status in (0, 2))
# Threads of their own, so that slow names hold up nothing else.
_lookups = ThreadPoolExecutor(16)


class EgressProxy:
    """`site` is a host and port that may be local. `upstream` is the owner's proxy."""

    def __init__(self, site: str, upstream: str | None) -> None:
        self._allowed = [_host_and_port(site)]
        self._upstream = urlsplit(upstream) if upstream else None

    @contextmanager
    def allow(self, url: str) -> Iterator[None]:
        """Lets one more host and port be local, for a while."""
        self._allowed.append(place := _host_and_port(url))
        try:
            yield
        finally:
            self._allowed.remove(place)

    @asynccontextmanager
    async def listen(self) -> AsyncIterator[str]:
        """Serves on the loopback, and yields the address to give to Chromium."""
        with closing(await asyncio.start_server(self._serve, "127.0.0.1", 0)) as server:
            yield f"socks5://127.0.0.1:{server.sockets[0].getsockname()[1]}"

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(writer), suppress(*_FAILURES):
            try:
                async with asyncio.timeout(CONNECT_SECONDS):
                    far_reader, far_writer = await self._connect(*await _accept(reader, writer))
            except _FAILURES:
                writer.write(_REFUSED)
                return
            writer.write(_GRANTED)
            await asyncio.gather(_copy(reader, far_writer), _copy(far_reader, writer))

    async def _connect(self, untrusted_host: str, port: int) -> _Streams:
        is_allowed = (untrusted_host, port) in self._allowed
        if self._upstream:
            if not (is_allowed or await _seems_public(untrusted_host)):
                raise RefusedAddress
            return await _connect_through(self._upstream, untrusted_host, port)
        addresses = await _look_up(untrusted_host)
        if not is_allowed and any(map(is_local, addresses)):
            raise RefusedAddress
        # To the very addresses that were checked, so a second DNS answer cannot lead elsewhere.
        for address in addresses[:-1]:
            with suppress(OSError):
                connecting = asyncio.open_connection(address, port)
                return await asyncio.wait_for(connecting, ADDRESS_SECONDS)
        return await asyncio.open_connection(addresses[-1], port)


def _host_and_port(url: str) -> tuple[str | None, int]:
    return urlsplit(url).hostname, port_of(urlsplit(url))


async def _accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> tuple[str, int]:
    """Returns the host and port that Chromium asks for. It sends an IP address as a name too."""
    await reader.readexactly((await reader.readexactly(2))[1])
    writer.write(b"\5\0")
    request = await reader.readexactly(5)
    if not request.startswith(_CONNECT_BY_NAME):
        raise RefusedAddress
    host = (await reader.readexactly(request[4])).decode("ascii")
    if not host.isprintable() or " " in host:
        raise RefusedAddress
    return host, int.from_bytes(await reader.readexactly(2))


async def _look_up(host: str) -> list[str]:
    found = await asyncio.wrap_future(
        _lookups.submit(socket.getaddrinfo, host, None, type=socket.SOCK_STREAM)
    )
    return [str(each[4][0]) for each in found]


async def _seems_public(host: str) -> bool:
    """Judges a host that the owner's proxy will look up again."""
    try:
        return not any(
            map(is_local, await asyncio.wait_for(_look_up(host), PROXIED_LOOKUP_SECONDS))
        )
    except OSError:
        name = host.rstrip(".")
        return "." in name and not name.endswith((".local", ".localhost", ".internal"))


async def _connect_through(proxy: SplitResult, host: str, port: int) -> _Streams:
    is_socks = proxy.scheme.startswith("socks")
    reader, writer = await asyncio.open_connection(
        proxy.hostname,
        proxy.port or (1080 if is_socks else port_of(proxy)),
        ssl=proxy.scheme == "https",
    )
    with ExitStack() as on_failure:
        on_failure.callback(writer.close)
        if proxy.scheme == "socks4":
            address = next((each for each in await _look_up(host) if ":" not in each), "")
            writer.write(b"\4\1" + port.to_bytes(2) + socket.inet_aton(address) + b"\0")
            is_granted = (await reader.readexactly(8))[1] == 90
        elif is_socks:
            is_granted = await _ask_socks5(reader, writer, host, port)
        else:
            target = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
            head = f"CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n"
            if proxy.username:
                login = basic_login(unquote(proxy.username), unquote(proxy.password or ""))
                head += f"Proxy-Authorization: {login}\r\n"
            writer.write(f"{head}\r\n".encode())
            is_granted = (await reader.readuntil(b"\r\n\r\n")).split()[1:2] == [b"200"]
        if not is_granted:
            raise RefusedAddress
        on_failure.pop_all()
    return reader, writer


async def _ask_socks5(
    reader: asyncio.StreamReader, writer: asyncio.StreamWriter, host: str, port: int
) -> bool:
    writer.write(b"\5\1\0")
    if await reader.readexactly(2) != b"\5\0":
        return False
    writer.write(_CONNECT_BY_NAME + bytes([len(host)]) + host.encode() + port.to_bytes(2))
    _, status, _, kind, first = await reader.readexactly(5)
    # The rest of the proxy's own address, which is IPv4, IPv6 or a name, and its port.
    await reader.readexactly({1: 3, 4: 15}.get(kind, first) + 2)
    return status == 0


async def _copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with closing(writer), suppress(OSError):
        while data := await reader.read(64 * 1024):
            writer.write(data)
            await writer.drain()
