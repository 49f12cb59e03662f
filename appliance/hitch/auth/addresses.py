"""The addresses that the bridge answers to. Issuer and resource are derived here, and only here."""

from dataclasses import dataclass
from urllib.parse import urlsplit

LOOPBACK_NAMES = ("127.0.0.1", "localhost")


@dataclass(frozen=True)
class Address:
    """One origin. Each is an issuer of its own, and its tokens are worthless at any other."""

    issuer: str

    @property
    def resource(self) -> str:
        return f"{self.issuer}/mcp"

    @property
    def resource_metadata(self) -> str:
        return f"{self.issuer}/.well-known/oauth-protected-resource/mcp"


class Addresses:
    def __init__(self, local_url: str) -> None:
        """Only the port of `local_url` matters: the published one, which callers put in `Host`."""
        port = urlsplit(local_url).port
        suffix = "" if port in (None, 80) else f":{port}"
        hosts = [name + suffix for name in LOOPBACK_NAMES]
        self._by_host = {host: Address(f"http://{host}") for host in hosts}

    def find(self, host: str) -> Address | None:
        """A `Host` header only selects an address. None of its text is ever sent back."""
        return self._by_host.get(host.lower())
