"""Waiting for a server to listen, and for what an action sets off."""

import asyncio
import time
from contextlib import suppress
from urllib.parse import urlsplit

from playwright.async_api import BrowserContext, Request

from hitch.errors import Code, HitchError

LISTEN_SECONDS = 8
QUIET_SECONDS = 0.15
SETTLE_SECONDS = 3


async def listening(url: str) -> None:
    """A server that has only just been started gets a moment."""
    parts, deadline = urlsplit(url), time.monotonic() + LISTEN_SECONDS
    port, host = parts.port or (443 if parts.scheme == "https" else 80), parts.hostname or ""
    # Chromium takes every name under localhost for both of these.
    addresses = ("127.0.0.1", "::1") if host.endswith("localhost") else (host,)
    while time.monotonic() < deadline:
        for address in addresses:
            with suppress(OSError):
                _, connection = await asyncio.open_connection(address, port)
                return connection.close()
        await asyncio.sleep(0.1)
    hint = "read_job shows whether its server has started, and on which port."
    raise HitchError(Code.PAGE_FAILED, f"Nothing in this job listens on port {port}.", hint)


class Traffic:
    """The requests that have had no response yet."""

    def __init__(self, context: BrowserContext) -> None:
        self._waiting: set[Request] = set()
        self._moved_at = 0.0
        context.on("request", self._began)
        context.on("response", lambda response: self._ended(response.request))
        context.on("requestfailed", self._ended)

    def forget(self) -> None:
        """A long poll from before an action is no reason to wait after it."""
        self._waiting.clear()

    async def settled(self) -> None:
        self._moved_at = time.monotonic()
        deadline = self._moved_at + SETTLE_SECONDS
        while (now := time.monotonic()) < deadline:
            if not self._waiting and now - self._moved_at > QUIET_SECONDS:
                return
            await asyncio.sleep(0.02)

    def _began(self, request: Request) -> None:
        self._waiting.add(request)

    def _ended(self, request: Request) -> None:
        self._waiting.discard(request)
        self._moved_at = time.monotonic()
