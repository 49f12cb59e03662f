"""The open tabs: one for each conversation, and only so many."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from hitch.browser.ledger import Ledger
from hitch.browser.tab import Tab
from hitch.errors import Code, HitchError

MAX_TABS = 8


class Tabs:
    def __init__(self, ledger: Ledger, make: Callable[[str, str | None], Tab]) -> None:
        self._ledger = ledger
        self._make = make
        self._tabs: list[Tab] = []
        self._lock = asyncio.Lock()

    @asynccontextmanager
    async def lease(self, key: str, url: str | None = None) -> AsyncIterator[Tab]:
        """The tab of `url`, or else of the key's conversation. It is not closed while leased."""
        async with self._lock:
            url = url or await self._address(key)
            tab = self._find(key, url) or await self._add(key, url)
            tab.users += 1
        try:
            yield tab
        finally:
            tab.users -= 1
            tab.used = time.monotonic()

    def latest(self) -> Tab | None:
        """The conversation that was used last."""
        known = (tab for tab in self._tabs if tab.url and tab.is_open and tab.latest.turns)
        return max(known, key=lambda tab: tab.used, default=None)

    def awaiting_person(self) -> Tab | None:
        return next((tab for tab in self._tabs if tab.awaits_person), None)

    async def rebind(self, key: str, url: str | None) -> None:
        async with self._lock:
            # An address that the key's former new chat is given late must not take the key back.
            for tab in [tab for tab in self._tabs if tab.key == key]:
                tab.key = None
                if not tab.url and not tab.users:
                    await self._remove(tab)
            if url:
                await asyncio.to_thread(self._ledger.bind, key, url)
            else:
                await asyncio.to_thread(self._ledger.unbind, key)

    async def close(self, key: str) -> None:
        async with self._lock:
            tab = self._find(key, await self._address(key))
            if tab and not tab.users:
                await self._remove(tab)

    async def close_all(self) -> None:
        await asyncio.gather(*(self._remove(tab) for tab in list(self._tabs)))

    async def _address(self, key: str) -> str | None:
        return await asyncio.to_thread(self._ledger.bound, key)

    def _find(self, key: str, url: str | None) -> Tab | None:
        return next((t for t in self._tabs if (t.url == url if url else t.key == key)), None)

    async def _add(self, key: str, url: str | None) -> Tab:
        if len(self._tabs) >= MAX_TABS:
            idle = [tab for tab in self._tabs if not tab.users]
            if not idle:
                message = f"All {MAX_TABS} of the browser's tabs are in use."
                raise HitchError(Code.BUSY, message, "Try again when one of them has its reply.")
            await self._remove(min(idle, key=_worth))
        tab = self._make(key, url)
        self._tabs.append(tab)
        return tab

    async def _remove(self, tab: Tab) -> None:
        self._tabs.remove(tab)
        await tab.close()


def _worth(tab: Tab) -> tuple[bool, bool, float]:
    """A chat with no address cannot be opened again, and a person may be wanted at another."""
    return bool(tab.unaddressed), tab.awaits_person, tab.used
