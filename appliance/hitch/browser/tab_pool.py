"""Keeps one tab open for each conversation, up to a limit."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from hitch.browser.store import ChatStore
from hitch.browser.tab import ChatTab
from hitch.common.errors import Code, HitchError

MAX_TABS = 8


class TabPool:
    def __init__(self, store: ChatStore, make: Callable[[str, str | None], ChatTab]) -> None:
        self._store = store
        self._make = make
        self._tabs: list[ChatTab] = []
        self._lock = asyncio.Lock()

    @asynccontextmanager
    async def lease(self, key: str, url: str | None = None) -> AsyncIterator[ChatTab]:
        """Yields the tab of `url`, or else of the key's conversation. It stays open meanwhile."""
        async with self._lock:
            url = url or await self._bound_url(key)
            tab = self._find(key, url) or await self._add(key, url)
            tab.users += 1
        try:
            yield tab
        finally:
            tab.users -= 1
            tab.used_at = time.monotonic()

    def latest(self) -> ChatTab | None:
        """Returns the tab of the conversation that was used last."""
        known = (tab for tab in self._tabs if tab.url and tab.is_open and tab.latest.turns)
        return max(known, key=lambda tab: tab.used_at, default=None)

    def awaiting_person(self) -> ChatTab | None:
        return next((tab for tab in self._tabs if tab.awaits_person), None)

    async def rebind(self, key: str, url: str | None) -> None:
        async with self._lock:
            # An address that the key's former new chat is given late must not take the key back.
            for tab in [tab for tab in self._tabs if tab.key == key]:
                tab.key = None
                if not tab.url and not tab.users:
                    await self._remove(tab)
            if url:
                await asyncio.to_thread(self._store.bind, key, url)
            else:
                await asyncio.to_thread(self._store.unbind, key)

    async def close(self, key: str) -> None:
        async with self._lock:
            tab = self._find(key, await self._bound_url(key))
            if tab and not tab.users:
                await self._remove(tab)

    async def close_all(self) -> None:
        await asyncio.gather(*(self._remove(tab) for tab in list(self._tabs)))

    async def _bound_url(self, key: str) -> str | None:
        return await asyncio.to_thread(self._store.bound, key)

    def _find(self, key: str, url: str | None) -> ChatTab | None:
        return next((t for t in self._tabs if (t.url == url if url else t.key == key)), None)

    async def _add(self, key: str, url: str | None) -> ChatTab:
        if len(self._tabs) >= MAX_TABS:
            idle = [tab for tab in self._tabs if not tab.users]
            if not idle:
                message = f"All {MAX_TABS} of the browser's tabs are in use."
                raise HitchError(Code.BUSY, message, "Try again when one of them has its reply.")
            await self._remove(min(idle, key=_keep_priority))
        tab = self._make(key, url)
        self._tabs.append(tab)
        return tab

    async def _remove(self, tab: ChatTab) -> None:
        self._tabs.remove(tab)
        await tab.close()


def _keep_priority(tab: ChatTab) -> tuple[bool, bool, float]:
    """Ranks tabs: a chat with no URL cannot be reopened, and a person may be needed at another."""
    return bool(tab.sends_awaiting_url), tab.awaits_person, tab.used_at
