"""The consent form's `request_id`. It carries the whole request, so a visitor costs no memory."""

import base64
import hmac
import secrets
from collections.abc import Mapping
from urllib.parse import parse_qsl, urlencode

from hitch.auth.schema import Clock

LIFETIME = 10 * 60


class Tickets:
    """The key lives in memory: a restart only means that an open page must be loaded again."""

    def __init__(self, clock: Clock) -> None:
        self._key = secrets.token_bytes(32)
        self._clock = clock

    def seal(self, parameters: Mapping[str, str]) -> str:
        content = base64.urlsafe_b64encode(urlencode(parameters).encode()).decode()
        # The nonce tells a page that is sent twice from two pages for the same request.
        signed = f"{int(self._clock()) + LIFETIME}.{secrets.token_hex(8)}.{content}"
        return f"{signed}.{self._signature(signed)}"

    def open(self, ticket: str) -> dict[str, str] | None:
        signed, _, signature = ticket.rpartition(".")
        if not hmac.compare_digest(signature.encode(), self._signature(signed).encode()):
            return None
        expires_at, _, content = signed.split(".")
        if int(expires_at) <= self._clock():
            return None
        return dict(parse_qsl(base64.urlsafe_b64decode(content).decode()))

    def _signature(self, text: str) -> str:
        return hmac.digest(self._key, text.encode(), "sha256").hex()
