"""Asks cloudflared how it is. Never through the public name, which DNS may not know for minutes."""

import json
import logging
import re
import time
from contextlib import closing
from http.client import HTTPConnection, HTTPException
from typing import Any, NoReturn

from hitch.auth.addresses import Addresses, public_address

LOOK_EVERY_SECONDS = 2
ANSWER_SECONDS = 3
ANSWER_BYTES = 4096
# Whatever answers can make the bridge an issuer, so it may name nothing but a quick tunnel.
_QUICK_NAME = re.compile(r"[a-z0-9](?:[a-z0-9-]{0,61}[a-z0-9])?\.trycloudflare\.com")

log = logging.getLogger("hitch.bridge")


class Cloudflared:
    def __init__(self, metrics: tuple[str, int], is_quick: bool, addresses: Addresses) -> None:
        self._metrics = metrics
        self._is_quick = is_quick
        self._addresses = addresses

    def is_ready(self) -> bool:
        if self._is_quick and not self._adopt_name():
            return False
        return self._get("/ready") is not None

    def follow(self) -> NoReturn:
        """The engine may restart a quick tunnel at any time, and it comes back under a new name."""
        while True:
            self._adopt_name()
            time.sleep(LOOK_EVERY_SECONDS)

    def _adopt_name(self) -> bool:
        name = (self._get("/quicktunnel") or {}).get("hostname")
        if not (isinstance(name, str) and _QUICK_NAME.fullmatch(name)):
            return False
        address = public_address(f"https://{name}")
        if address != self._addresses.public:
            self._addresses.public = address
            log.info("The public address is now %s", address.resource)
        return True

    def _get(self, path: str) -> dict[str, Any] | None:
        try:
            with closing(HTTPConnection(*self._metrics, timeout=ANSWER_SECONDS)) as connection:
                connection.request("GET", path)
                response = connection.getresponse()
                untrusted = json.loads(response.read(ANSWER_BYTES))
        except (OSError, HTTPException, ValueError, RecursionError):
            return None
        return untrusted if response.status == 200 and isinstance(untrusted, dict) else None
