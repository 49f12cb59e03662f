"""One conversation's tab: keeps the page at that conversation, and judges what it shows."""

import asyncio
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from urllib.parse import urlsplit

from playwright.async_api import Error, Page

from hitch.browser import addresses, selectors
from hitch.browser.chromium import CLOSE_SECONDS, Chromium
from hitch.browser.ledger import Ledger, Send
from hitch.browser.messages import Condition
from hitch.browser.pacing import during
from hitch.browser.sight import MAX_TURNS, Shown, Sight, see
from hitch.errors import Code, HitchError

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


class Tab:
    def __init__(
        self,
        key: str,
        url: str | None,
        site: str,
        chromium: Chromium,
        ledger: Ledger,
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
        self.unaddressed: dict[str, Send] = {}
        # The user's turn whose reply is due, and the one whose reply was stopped.
        self.awaited: str | None = None
        self.stopped: str | None = None
        self.latest = Sight(url="")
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
    def condition(self) -> Condition:
        if obstacle := self.latest.obstacle:
            return obstacle
        is_coming = self.latest.stoppable or (self._is_unanswered and not self.is_stalled)
        return Condition.GENERATING if is_coming else Condition.READY

    @property
    def awaits_person(self) -> bool:
        """For something that can be done in this tab only."""
        return self.is_open and self.condition in (Condition.CHALLENGE, Condition.CONFIRMATION)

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

    async def see(self, written: Sequence[str] | bool = ()) -> Sight:
        """The page, once it is whole or shows an obstacle."""
        left = 0 if self._rendered else self._loaded + RENDER_SECONDS - time.monotonic()
        async for waited in during(RENDER_SECONDS):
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

    def _fault(self, sight: Sight) -> HitchError:
        is_readable = bool(sight.turns) and not sight.lacking
        is_lost = "lost" in sight.signs or (self._has_left(sight) and (self.url or is_readable))
        if is_lost or not self._rendered:
            self.spoil()
        return lost() if is_lost else selectors.missing(sight.lacking or "turn")

    def find(self, send: Send, sight: Sight) -> Shown | None:
        """The message's turn. Its place and its text identify it only in its own conversation."""
        if turn := next((turn for turn in sight.asked if turn.id == send.turn_id), None):
            return turn
        is_here = send.url == self.url if send.url else send.id in self._begun
        # When only the end of a conversation is read, the first turn read is not its first.
        is_in_view = send.preceding is not None or len(sight.turns) < MAX_TURNS
        return send.among(sight.asked) if is_here and is_in_view else None

    def expect(self, send: Send) -> None:
        """Before a click, which may bring a new chat its address."""
        if not self.url:
            self.unaddressed[send.id] = send
            self._begun.add(send.id)

    async def glance(self, written: Sequence[str] | bool = ()) -> Sight:
        """The page as it is, whole or not."""
        sight = await self._read(written)
        await self._adopt(sight)
        if _progress(sight) != _progress(self.latest):
            self._changed = time.monotonic()
        is_new = sight.obstacle != self.latest.obstacle
        self.latest = sight
        self._walled |= sight.obstacle == Condition.LOGIN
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

    async def _read(self, written: Sequence[str] | bool = ()) -> Sight:
        url = self.page.url
        # Signing in leads through other sites, where nothing is run or read.
        if not addresses.is_on(url, self.site) or urlsplit(url).path.startswith("/auth/"):
            return Sight(url=url, signs=frozenset({"login"}))
        try:
            return await see(self.page, self.css(), written)
        except Error as error:
            if "context was destroyed" not in error.message:
                raise
            return Sight(url=self.page.url, lacking="composer")

    async def _needs_loading(self, retry: bool) -> bool:
        was_walled = self._walled
        sight = await self.glance()
        has_moved = urlsplit(sight.url)[:3] != urlsplit(self._landed or "")[:3]
        if was_walled and sight.obstacle == Condition.LOGIN:
            # The login may have been made in another tab, or be under way in this one.
            return not has_moved or time.monotonic() - self._loaded > SIGN_IN_SECONDS
        if retry and sight.obstacle in (Condition.CHALLENGE, Condition.RATE_LIMITED):
            return True
        if self.unaddressed:
            return False
        return self._has_left(sight) if self.url else has_moved

    def _has_left(self, sight: Sight) -> bool:
        is_elsewhere = not addresses.is_on(sight.url, self.site)
        return is_elsewhere or addresses.spelled(sight.url, self.site) != self.url

    async def _load(self) -> None:
        self._landed, self._rendered, self.awaited = None, False, None
        self.latest = Sight(url="")
        self.unaddressed.clear()
        status = await go(self.page, self.url or f"{self.site}/")
        if self.url and status == 404:
            raise lost()
        self._landed, self._loaded = self.page.url, time.monotonic()

    async def _adopt(self, sight: Sight) -> None:
        """Binds a new chat's address, which is ours only if it shows what was sent."""
        url = addresses.spelled(sight.url, self.site)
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


async def go(page: Page, url: str) -> int | None:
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


def lost() -> HitchError:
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


def _progress(sight: Sight) -> object:
    return sight.stoppable, sight.signs, [(turn.id, turn.size) for turn in sight.turns[-1:]]
