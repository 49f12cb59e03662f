"""Tells an address of this machine or its networks from a public one.

A build's proxy, the browser's proxy and `import_file` all refuse the former.
"""

import ipaddress
import socket
import struct
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_LOCAL_NETWORKS = tuple(
    map(
        ipaddress.ip_network,
        (
            *("0.0.0.0/8", "10.0.0.0/8", "100.64.0.0/10", "127.0.0.0/8", "169.254.0.0/16"),
            *("172.16.0.0/12", "192.0.0.0/24", "192.168.0.0/16", "224.0.0.0/3"),
            # A cloud's metadata service that has a public address.
            "168.63.129.16/32",
            *("::/96", "64:ff9b:1::/48", "fc00::/7", "fe80::/9", "ff00::/8"),
        ),
    )
)
_NAT64 = ipaddress.ip_network("64:ff9b::/96")


def is_local(address: str) -> bool:
    """Returns whether an IP address is private, this machine's, or on one of its links."""
    parsed = ipaddress.ip_address(address)
    if isinstance(parsed, ipaddress.IPv6Address):
        translated = ipaddress.IPv4Address(int(parsed) % 2**32) if parsed in _NAT64 else None
        parsed = parsed.ipv4_mapped or parsed.sixtofour or translated or parsed
    if any(parsed in network for network in (*_LOCAL_NETWORKS, *_list_links())):
        return True
    family = socket.AF_INET if parsed.version == 4 else socket.AF_INET6
    # Connecting a datagram socket sends nothing. A machine reaches itself from that same address.
    with suppress(OSError), socket.socket(family, socket.SOCK_DGRAM) as probe:
        probe.connect((str(parsed), 9))
        return ipaddress.ip_address(probe.getsockname()[0]) == parsed
    return False


def _list_links() -> Iterator[ipaddress.IPv4Network | ipaddress.IPv6Network]:
    """Yields the networks that need no gateway. A VPN's route to half of the internet is none."""
    for row in map(str.split, _read_table("route")[1:]):
        start, mask = (socket.inet_ntoa(struct.pack("=I", int(row[n], 16))) for n in (1, 7))
        network = ipaddress.IPv4Network(f"{start}/{mask}")
        if not int(row[2], 16) and network.prefixlen >= 16:
            yield network
    for row in map(str.split, _read_table("ipv6_route")):
        if not int(row[4], 16) and int(row[1], 16) >= 48:
            yield ipaddress.IPv6Network((int(row[0], 16), int(row[1], 16)), strict=False)


def _read_table(name: str) -> list[str]:
    file = Path("/proc/net", name)
    return file.read_text().splitlines() if file.exists() else []
