"""The addresses that the bridge answers to. Issuer and resource are derived here, and only here."""

import re
from dataclasses import dataclass
from urllib.parse import urlsplit

from hitch.common.errors import Code, HitchError
from hitch.common.loopback import LOOPBACK_NAMES

_LABEL = r"[a-z0-9](?:[a-z0-9-]{0,61}[a-z0-9])?"
_PUBLIC = re.compile(
    rf"https://(?P<name>{_LABEL}(?:\.{_LABEL})*)(?::(?P<port>[1-9][0-9]{{0,4}}))?(?:/|/mcp/?)?"
)


@dataclass(frozen=True)
class BridgeAddress:
    """One origin. Each is an issuer of its own, and its tokens are not valid at any other."""

    issuer: str

    @property
    def host(self) -> str:
        return urlsplit(self.issuer).netloc

    @property
    def resource(self) -> str:
        return f"{self.issuer}/mcp"

    @property
    def resource_metadata(self) -> str:
        return f"{self.issuer}/.well-known/oauth-protected-resource/mcp"


def parse_public_address(url: str) -> BridgeAddress:
    """Returns the address in canonical form, since clients compare issuers byte for byte."""
    found = _PUBLIC.fullmatch(url.lower()) if url.isascii() else None
    port = int(found["port"] or 443) if found else 0
    if not found or port > 65535:
        # The error does not quote the URL, which may hold a login or be a token pasted by mistake.
        raise HitchError(
            Code.INVALID_ARGUMENTS,
            "The public address must be https and a hostname, with no path and no login.",
            "Write it like https://hitch.example.com, and an international name in punycode.",
        )
    return BridgeAddress(f"https://{found['name']}" + ("" if port == 443 else f":{port}"))


class BridgeAddresses:
    def __init__(self, local_url: str, public_url: str | None = None) -> None:
        """Only the port of `local_url` matters: the published one, which callers put in `Host`."""
        port = urlsplit(local_url).port
        suffix = "" if port in (None, 80) else f":{port}"
        self._loopback = tuple(BridgeAddress(f"http://{name}{suffix}") for name in LOOPBACK_NAMES)
        self.local = self._loopback[0]
        # Replaced when a quick tunnel gets a new name. The old one is unknown from then on.
        self.public = parse_public_address(public_url) if public_url else None

    def find(self, host: str) -> BridgeAddress | None:
        """Returns the address that a `Host` header names. The header's text is never sent back."""
        public, host = self.public, host.lower()
        if public and host in (public.host, f"{public.host}:443"):
            return public
        return next((each for each in self._loopback if each.host == host), None)
