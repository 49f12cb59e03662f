"""Chromium's life: it starts at the first call, and ends when nobody has needed it for a while."""

import asyncio
import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from playwright.async_api import Error as PlaywrightError

from hitch.browser.conversations import Conversations
from hitch.browser.service_messages import Preferences

log = logging.getLogger("hitch.browser")


class Stage:
    def __init__(self, profile: Path, site: str) -> None:
        self._profile = profile
        self._site = site
        # Until the first call: whoever started the container may have gone since.
        self._preferences = Preferences(idle_minutes=2)
        self._is_wanted = asyncio.Event()
        self._conversations = asyncio.get_running_loop().create_future()
        self._occupants = 0
        self._last_use = time.monotonic()

    def prepare(self, preferences: Preferences) -> None:
        self._preferences = preferences
        self._is_wanted.set()

    async def conversations(self) -> Conversations:
        # Shielded, so that a caller who gives up does not take the start from the others.
        started: Conversations = await asyncio.shield(self._conversations)
        return started

    @contextmanager
    def occupied(self) -> Iterator[None]:
        self._occupants += 1
        try:
            yield
        finally:
            self._occupants -= 1
            self._last_use = time.monotonic()

    async def until_idle(self) -> None:
        while True:
            await asyncio.sleep(0.25)
            minutes = (time.monotonic() - self._last_use) / 60
            if not self._occupants and minutes > self._preferences.idle_minutes:
                log.info("Idle, so closing")
                return

    async def run(self) -> None:
        """Until it is cancelled, which closes Chromium in good order."""
        await self._is_wanted.wait()
        async with Conversations(
            self._profile, self._site, lambda: self._preferences.selectors, self._preferences.proxy
        ) as conversations:
            self._conversations.set_result(conversations)
            log.info("Chromium is ready")
            await asyncio.Event().wait()

    async def save_cookies(self) -> None:
        """Chromium writes them every 30 s, and whenever it is told to delete some."""
        context = (await self.conversations()).context
        with suppress(PlaywrightError, IndexError):
            session = await context.new_cdp_session(context.pages[0])
            nowhere = {"origin": "https://nothing.invalid", "storageTypes": "cookies"}
            await session.send("Storage.clearDataForOrigin", nowhere)
            await session.detach()
