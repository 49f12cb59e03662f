"""Where a machine is, and where a token may be sent without encryption."""

import re
from ipaddress import ip_address, ip_network

from hitch.errors import Code, HitchError
from hitch.values import Value

# Not link-local, where a cloud keeps its metadata. 100.64/10 is what mesh VPNs use.
_V4 = ("127.0.0.0/8", "10.0.0.0/8", "172.16.0.0/12", "192.168.0.0/16", "100.64.0.0/10")
PRIVATE = tuple(map(ip_network, (*_V4, "::1/128", "fc00::/7")))

_URL = re.compile(
    r"""
    (?P<origin>
        https?://
        (?: [a-z0-9][a-z0-9.-]{0,252} | \[[0-9a-f:]{2,39}\] )
        (?: :(?P<port>[1-9][0-9]{0,4}) )?
    )
    (?: / | /mcp/? )?
    """,
    re.VERBOSE,
)


class Place(Value):
    origin: str
    # "host:port" to connect to instead, for a hitch on this engine. `Host` stays the origin's.
    via: str | None = None
    # PEM certificates, which are then the only authorities for this machine.
    authority: str | None = None

    @property
    def url(self) -> str:
        return f"{self.origin}/mcp"


def origin_of(url: str) -> str:
    found = _URL.fullmatch(url.strip().lower()) if url.isascii() else None
    if not found or int(found["port"] or 0) > 65535:
        # The text is not repeated: it may hold a login, or be a token pasted in the wrong place.
        raise HitchError(
            Code.INVALID_ARGUMENTS,
            "A machine's address is http or https and a host, with no login and no path but /mcp.",
            "Give the address that `hitch pair` prints there, such as https://box.example/mcp.",
        )
    return found["origin"]


def is_private(address: str) -> bool:
    return any(ip_address(address) in network for network in PRIVATE)
