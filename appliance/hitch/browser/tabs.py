"""MERGED: write one docstring for this file.

One conversation's tab: keeps the page at that conversation, and judges what it shows.

The open tabs: one for each conversation, and only so many.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from urllib.parse import urlsplit

from playwright.async_api import Error, Page

from hitch.browser import addresses, selectors
from hitch.browser.chromium import CLOSE_SECONDS, Chromium
from hitch.browser.dom import MAX_TURNS, PageSnapshot, ShownTurn, poll, take_snapshot
from hitch.browser.messages import PageCondition
from hitch.browser.store import ChatStore, SendRecord
from hitch.common.errors import Code, HitchError

LOAD_SECONDS = 45
# For a page to draw itself after loading; and for one that was whole to be whole again.
RENDER_SECONDS = 15
REDRAW_SECONDS = 1
# A person who is signing in through a tab has it for this long.
SIGN_IN_SECONDS = 300
# How long a reply may stand still, with no stop button, and be taken as still coming. It is
# shorter when no turn at all has the finished marker, which points to the selector.
PAUSE_SECONDS = 90
UNMARKED_PAUSE_SECONDS = 15


class ChatTab:
    def __init__(
        self,
        key: str,
        url: str | None,
        site: str,
        chromium: Chromium,
        ledger: ChatStore,
        css: Callable[[], Mapping[str, str]],
    ) -> None:
        # Whose new chat this is, until it has an address.
        self.key = None if url else key
        self.url = url
        self.site = site
        self.ledger = ledger
        self.css = css
        self.lock = asyncio.Lock()
        self.users = 0
        self.used = time.monotonic()
        # What has gone to a new chat that still has no address.
        self.unaddressed: dict[str, SendRecord] = {}
        # The user's turn whose reply is due, and the one whose reply was stopped.
        self.awaited: str | None = None
        self.stopped: str | None = None
        self.latest = PageSnapshot(url="")
        self._chromium = chromium
        self._page: Page | None = None
        self._crashed = False
        # Where the last load ended. None when the page has to be loaded.
        self._landed: str | None = None
        self._loaded = self._changed = 0.0
        self._rendered = False
        # A login wall was seen, and no whole page since.
        self._walled = False
        # Every message that went before there was an address.
        self._begun: set[str] = set()

    @property
    def page(self) -> Page:
        assert self._page, "a tab is visited before it is used"
        return self._page

    @property
    def is_open(self) -> bool:
        return self._page is not None and not self._page.is_closed() and not self._crashed

    @property
    def condition(self) -> PageCondition:
        if obstacle := self.latest.obstacle:
            return obstacle
        is_coming = self.latest.stoppable or (self._is_unanswered and not self.is_stalled)
        return PageCondition.GENERATING if is_coming else PageCondition.READY

    @property
    def awaits_person(self) -> bool:
        """For something that can be done in this tab only."""
        return self.is_open and self.condition in (
            PageCondition.CHALLENGE,
            PageCondition.CONFIRMATION,
        )

    @property
    def is_stalled(self) -> bool:
        has_markers = any(turn.marked for turn in self.latest.turns)
        limit = PAUSE_SECONDS if has_markers else UNMARKED_PAUSE_SECONDS
        return not self.latest.stoppable and time.monotonic() - self._changed > limit

    @property
    def _is_unanswered(self) -> bool:
        sight = self.latest
        if not sight.asked or "failure" in sight.signs or sight.asked[-1].id == self.stopped:
            return False
        last = sight.turns[-1]
        return last.id == self.awaited if last.role == "user" else not last.marked

    async def visit(self, retry: bool = False) -> None:
        """Has the page open at the conversation. `retry` asks whether an obstacle has gone."""
        if not self.is_open:
            await self.close()
            self._page, self._crashed = await self._chromium.new_page(), False
            self._page.on("crash", self._on_crash)
            self._page.on("framenavigated", self._on_navigation)
        if self._landed is None or await self._needs_loading(retry):
            await self._load()

    async def see(self, written: Sequence[str] | bool = ()) -> PageSnapshot:
        """The page, once it is whole or shows an obstacle."""
        left = 0 if self._rendered else self._loaded + RENDER_SECONDS - time.monotonic()
        async for waited in poll(RENDER_SECONDS):
            sight = await self.glance(written)
            if sight.obstacle:
                return sight
            if "lost" in sight.signs:
                break
            is_bare = bool(self.url or self.unaddressed) and not sight.turns
            if not (sight.lacking or is_bare or self._has_left(sight)):
                self._rendered, self._walled = True, False
                return sight
            # A new chat is drawn afresh as it gets its address.
            if waited > max(left, REDRAW_SECONDS) and not (is_bare and self.unaddressed):
                break
        raise self._fault(sight)

    def _fault(self, sight: PageSnapshot) -> HitchError:
        is_readable = bool(sight.turns) and not sight.lacking
        is_lost = "lost" in sight.signs or (self._has_left(sight) and (self.url or is_readable))
        if is_lost or not self._rendered:
            self.spoil()
        return (
            chat_lost_error()
            if is_lost
            else selectors.missing_selector_error(sight.lacking or "turn")
        )

    def find(self, send: SendRecord, sight: PageSnapshot) -> ShownTurn | None:
        """The message's turn. Its place and its text identify it only in its own conversation."""
        if turn := next((turn for turn in sight.asked if turn.id == send.turn_id), None):
            return turn
        is_here = send.url == self.url if send.url else send.id in self._begun
        # When only the end of a conversation is read, the first turn read is not its first.
        is_in_view = send.preceding is not None or len(sight.turns) < MAX_TURNS
        return send.among(sight.asked) if is_here and is_in_view else None

    def expect(self, send: SendRecord) -> None:
        """Before a click, which may bring a new chat its address."""
        if not self.url:
            self.unaddressed[send.id] = send
            self._begun.add(send.id)

    async def glance(self, written: Sequence[str] | bool = ()) -> PageSnapshot:
        """The page as it is, whole or not."""
        sight = await self._read(written)
        await self._adopt(sight)
        if _progress(sight) != _progress(self.latest):
            self._changed = time.monotonic()
        is_new = sight.obstacle != self.latest.obstacle
        self.latest = sight
        self._walled |= sight.obstacle == PageCondition.LOGIN
        if is_new and self.awaits_person:
            await self.page.bring_to_front()
        return sight

    def spoil(self) -> None:
        """Has the next call load the page anew, unless it is all there is of the conversation."""
        if not self.unaddressed:
            self._landed = None

    async def close(self) -> None:
        if self._page:
            await self._on_navigation()
            # A close that meets a navigation can be lost, and is then waited for without end.
            with suppress(Error, TimeoutError):
                await asyncio.wait_for(self._page.close(), CLOSE_SECONDS)
        self._page = self._landed = None

    async def _read(self, written: Sequence[str] | bool = ()) -> PageSnapshot:
        url = self.page.url
        # Signing in leads through other sites, where nothing is run or read.
        if not addresses.is_on(url, self.site) or urlsplit(url).path.startswith("/auth/"):
            return PageSnapshot(url=url, signs=frozenset({"login"}))
        try:
            return await take_snapshot(self.page, self.css(), written)
        except Error as error:
            if "context was destroyed" not in error.message:
                raise
            return PageSnapshot(url=self.page.url, lacking="composer")

    async def _needs_loading(self, retry: bool) -> bool:
        was_walled = self._walled
        sight = await self.glance()
        has_moved = urlsplit(sight.url)[:3] != urlsplit(self._landed or "")[:3]
        if was_walled and sight.obstacle == PageCondition.LOGIN:
            # The login may have been made in another tab, or be under way in this one.
            return not has_moved or time.monotonic() - self._loaded > SIGN_IN_SECONDS
        if retry and sight.obstacle in (PageCondition.CHALLENGE, PageCondition.RATE_LIMITED):
            return True
        if self.unaddressed:
            return False
        return self._has_left(sight) if self.url else has_moved

    def _has_left(self, sight: PageSnapshot) -> bool:
        is_elsewhere = not addresses.is_on(sight.url, self.site)
        return is_elsewhere or addresses.canonical_chat_url(sight.url, self.site) != self.url

    async def _load(self) -> None:
        self._landed, self._rendered, self.awaited = None, False, None
        self.latest = PageSnapshot(url="")
        self.unaddressed.clear()
        status = await load_page(self.page, self.url or f"{self.site}/")
        if self.url and status == 404:
            raise chat_lost_error()
        self._landed, self._loaded = self.page.url, time.monotonic()

    async def _adopt(self, sight: PageSnapshot) -> None:
        """Binds a new chat's address, which is ours only if it shows what was sent."""
        url = addresses.canonical_chat_url(sight.url, self.site)
        if url and self.key and any(self.find(send, sight) for send in self.unaddressed.values()):
            # Set first: whoever finds the binding has to find this tab under it.
            self.url = url
            await asyncio.to_thread(self.ledger.bind, self.key, url, list(self.unaddressed))
            self.unaddressed.clear()

    async def _on_navigation(self, _: object = None) -> None:
        # The address may come when nobody is asking.
        if self.unaddressed and self.is_open:
            with suppress(Error, HitchError):
                await self._adopt(await self._read())

    def _on_crash(self, page: Page) -> None:
        self._crashed = self._crashed or page is self._page


async def load_page(page: Page, url: str) -> int | None:
    """Loads an address of the site, and gives the HTTP status."""
    try:
        response = await page.goto(url, wait_until="domcontentloaded", timeout=LOAD_SECONDS * 1000)
    except Error as error:
        if page.is_closed():
            raise
        raise _unreachable(error.message.splitlines()[0].removeprefix("Page.goto: ")) from error
    # A challenge is served as 403 or 503, and is for the person to see.
    if response and response.status >= 500 and response.status != 503:
        raise _unreachable(f"HTTP {response.status}")
    return response.status if response else None


def chat_lost_error() -> HitchError:
    return HitchError(
        Code.CHAT_LOST,
        "ChatGPT does not show that conversation. It was deleted, or is another account's.",
        "Go on in a fresh chat.",
    )


def _unreachable(reason: str) -> HitchError:
    return HitchError(
        Code.DRIVER_FAILED,
        f"ChatGPT's page did not load: {reason}",
        "Check the network and the proxy, then try again.",
    )


def _progress(sight: PageSnapshot) -> object:
    return sight.stoppable, sight.signs, [(turn.id, turn.size) for turn in sight.turns[-1:]]


MAX_TABS = 8


class TabPool:
    def __init__(self, ledger: ChatStore, make: Callable[[str, str | None], ChatTab]) -> None:
        self._ledger = ledger
        self._make = make
        self._tabs: list[ChatTab] = []
        self._lock = asyncio.Lock()

    @asynccontextmanager
    async def lease(self, key: str, url: str | None = None) -> AsyncIterator[ChatTab]:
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

    def latest(self) -> ChatTab | None:
        """The conversation that was used last."""
        known = (tab for tab in self._tabs if tab.url and tab.is_open and tab.latest.turns)
        return max(known, key=lambda tab: tab.used, default=None)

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

    def _find(self, key: str, url: str | None) -> ChatTab | None:
        return next((t for t in self._tabs if (t.url == url if url else t.key == key)), None)

    async def _add(self, key: str, url: str | None) -> ChatTab:
        if len(self._tabs) >= MAX_TABS:
            idle = [tab for tab in self._tabs if not tab.users]
            if not idle:
                message = f"All {MAX_TABS} of the browser's tabs are in use."
                raise HitchError(Code.BUSY, message, "Try again when one of them has its reply.")
            await self._remove(min(idle, key=_worth))
        tab = self._make(key, url)
        self._tabs.append(tab)
        return tab

    async def _remove(self, tab: ChatTab) -> None:
        self._tabs.remove(tab)
        await tab.close()


def _worth(tab: ChatTab) -> tuple[bool, bool, float]:
    """A chat with no address cannot be opened again, and a person may be wanted at another."""
    return bool(tab.unaddressed), tab.awaits_person, tab.used
