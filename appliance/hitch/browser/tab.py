"""Keeps one tab at one conversation, and works out the state of the page that it shows."""

import asyncio
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from urllib.parse import urlsplit

from playwright.async_api import Error, Page, Response

from hitch.browser import addresses, selectors
from hitch.browser.chromium import CLOSE_SECONDS, Chromium
from hitch.browser.dom import MAX_TURNS, PageSnapshot, ShownTurn, poll, take_snapshot
from hitch.browser.messages import PageCondition
from hitch.browser.store import ChatStore, SendRecord
from hitch.common.errors import Code, HitchError

LOAD_SECONDS = 45
# How long a page may take to draw itself after loading, and to be complete again after a change.
RENDER_SECONDS = 15
REDRAW_SECONDS = 1
# A person who is signing in through a tab has it for this long.
SIGN_IN_SECONDS = 300
# How long a reply may stand still, with no stop button, and be taken as still coming. It is
# shorter when no turn at all has the finished marker, which points to the selector.
PAUSE_SECONDS = 90
UNMARKED_PAUSE_SECONDS = 15

# Playwright's words for a load that another navigation has overtaken.
_INTERRUPTED = ("interrupted by another navigation", "net::ERR_ABORTED")
_RETRY_PAUSES = (0.5, 1, 2)


class ChatTab:
    """Keeps a page at one conversation."""

    def __init__(
        self,
        key: str,
        url: str | None,
        site: str,
        chromium: Chromium,
        store: ChatStore,
        css: Callable[[], Mapping[str, str]],
    ) -> None:
        # The key of a new chat, until it has a URL.
        self.key = None if url else key
        self.url = url
        self.site = site
        self.store = store
        self.css = css
        self.lock = asyncio.Lock()
        self.users = 0
        self.used_at = time.monotonic()
        # The messages sent to a new chat that still has no URL.
        self.sends_awaiting_url: dict[str, SendRecord] = {}
        # The user's turn whose reply is due, and the one whose reply was stopped.
        self.awaited_turn: str | None = None
        self.stopped_turn: str | None = None
        self.latest = PageSnapshot(url="")
        self._chromium = chromium
        self._page: Page | None = None
        self._crashed = False
        # Where the last load ended. None when the page has to be loaded.
        self._loaded_url: str | None = None
        self._loaded_at = self._changed_at = 0.0
        # When the present document was first seen, and whether it has been complete since.
        self._document_seen_at = 0.0
        self._rendered = False
        # A login page was seen, and no complete chat page since.
        self._saw_login = False
        # Every message that went before there was an address.
        self._sent_before_url: set[str] = set()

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
        is_replying = self.latest.stoppable or (self._is_unanswered and not self.is_stalled)
        return PageCondition.GENERATING if is_replying else PageCondition.READY

    @property
    def awaits_person(self) -> bool:
        """Returns whether a person must do something that can be done only in this tab."""
        return self.is_open and self.condition in (
            PageCondition.CHALLENGE,
            PageCondition.CONFIRMATION,
        )

    @property
    def is_stalled(self) -> bool:
        has_markers = any(turn.marked for turn in self.latest.turns)
        limit = PAUSE_SECONDS if has_markers else UNMARKED_PAUSE_SECONDS
        return not self.latest.stoppable and time.monotonic() - self._changed_at > limit

    @property
    def _is_loading(self) -> bool:
        return not self._rendered and time.monotonic() - self._document_seen_at < RENDER_SECONDS

    @property
    def _is_unanswered(self) -> bool:
        snapshot = self.latest
        if (
            not snapshot.user_turns
            or "failure" in snapshot.signs
            or snapshot.user_turns[-1].id == self.stopped_turn
        ):
            return False
        last = snapshot.turns[-1]
        return last.id == self.awaited_turn if last.role == "user" else not last.marked

    async def visit(self, retry: bool = False) -> None:
        """Opens the page at the conversation. `retry` reloads it to see if an obstacle has gone."""
        if not self.is_open:
            await self.close()
            self._page, self._crashed = await self._chromium.new_page(), False
            self._page.on("crash", self._on_crash)
            self._page.on("framenavigated", self._on_navigation)
        if self._loaded_url is None or await self._needs_loading(retry):
            await self._load()

    async def wait_until_drawn(self, with_text: Sequence[str] | bool = ()) -> PageSnapshot:
        """Returns a snapshot once the page is complete or shows an obstacle."""
        async for waited in poll(RENDER_SECONDS):
            snapshot = await self.snapshot_now(with_text)
            if snapshot.obstacle:
                return snapshot
            if "lost" in snapshot.signs:
                break
            lacks_turns = bool(self.url or self.sends_awaiting_url) and not snapshot.turns
            if not (snapshot.lacking or lacks_turns or self._has_left(snapshot)):
                self._rendered, self._saw_login = True, False
                return snapshot
            # A new chat is drawn afresh as it gets its address.
            may_come = self._is_loading or (lacks_turns and self.sends_awaiting_url)
            if waited > REDRAW_SECONDS and not may_come:
                break
        raise self._explain_failure(snapshot)

    def _explain_failure(self, snapshot: PageSnapshot) -> HitchError:
        is_readable = bool(snapshot.turns) and not snapshot.lacking
        is_lost = "lost" in snapshot.signs or (
            self._has_left(snapshot) and (self.url or is_readable)
        )
        if is_lost or not self._rendered:
            self.require_reload()
        return (
            chat_lost_error()
            if is_lost
            else selectors.missing_selector_error(snapshot.lacking or "turn")
        )

    def find(self, send: SendRecord, snapshot: PageSnapshot) -> ShownTurn | None:
        """Finds the message's turn. Position and text identify it only in its own conversation."""
        if turn := next((turn for turn in snapshot.user_turns if turn.id == send.turn_id), None):
            return turn
        is_here = send.url == self.url if send.url else send.id in self._sent_before_url
        # When only the end of a conversation is read, the first turn read is not its first.
        is_in_view = send.preceding is not None or len(snapshot.turns) < MAX_TURNS
        return send.find_turn(snapshot.user_turns) if is_here and is_in_view else None

    def expect(self, send: SendRecord) -> None:
        """Notes a message before the click that may give a new chat its URL."""
        if not self.url:
            self.sends_awaiting_url[send.id] = send
            self._sent_before_url.add(send.id)

    async def snapshot_now(self, with_text: Sequence[str] | bool = ()) -> PageSnapshot:
        """Returns a snapshot of the page as it is, complete or not."""
        snapshot = await self._read(with_text)
        await self._bind_new_url(snapshot)
        # The page may reload itself, as it does into and out of a challenge. It is then blank
        # for a while, which says nothing about the selectors.
        if snapshot.document is None or snapshot.document != self.latest.document:
            self._rendered, self._document_seen_at = False, time.monotonic()
        if _progress(snapshot) != _progress(self.latest):
            self._changed_at = time.monotonic()
        is_new = snapshot.obstacle != self.latest.obstacle
        self.latest = snapshot
        self._saw_login |= snapshot.obstacle == PageCondition.LOGIN
        if is_new and self.awaits_person:
            await self.page.bring_to_front()
        return snapshot

    def require_reload(self) -> None:
        """Makes the next call reload the page, unless it is the only copy of a new chat."""
        if not self.sends_awaiting_url:
            self._loaded_url = None

    async def close(self) -> None:
        if self._page:
            await self._on_navigation()
            # A close that meets a navigation can be lost, and is then waited for without end.
            with suppress(Error, TimeoutError):
                await asyncio.wait_for(self._page.close(), CLOSE_SECONDS)
        self._page = self._loaded_url = None

    async def _read(self, with_text: Sequence[str] | bool = ()) -> PageSnapshot:
        url = self.page.url
        # Signing in leads through other sites, where nothing is run or read.
        if not addresses.is_on(url, self.site) or urlsplit(url).path.startswith("/auth/"):
            return PageSnapshot(url=url, signs=frozenset({"login"}))
        try:
            return await take_snapshot(self.page, self.css(), with_text)
        except Error as error:
            if "context was destroyed" not in error.message:
                raise
            return PageSnapshot(url=self.page.url, lacking="composer")

    async def _needs_loading(self, retry: bool) -> bool:
        saw_login = self._saw_login
        snapshot = await self.snapshot_now()
        has_moved = urlsplit(snapshot.url)[:3] != urlsplit(self._loaded_url or "")[:3]
        if saw_login and snapshot.obstacle == PageCondition.LOGIN:
            # The login may have been made in another tab, or be under way in this one.
            return not has_moved or time.monotonic() - self._loaded_at > SIGN_IN_SECONDS
        if retry and snapshot.obstacle in (PageCondition.CHALLENGE, PageCondition.RATE_LIMITED):
            return True
        if self.sends_awaiting_url:
            return False
        return self._has_left(snapshot) if self.url else has_moved

    def _has_left(self, snapshot: PageSnapshot) -> bool:
        is_elsewhere = not addresses.is_on(snapshot.url, self.site)
        return is_elsewhere or addresses.canonical_chat_url(snapshot.url, self.site) != self.url

    async def _load(self) -> None:
        self._loaded_url, self._rendered, self.awaited_turn = None, False, None
        self.latest = PageSnapshot(url="")
        self.sends_awaiting_url.clear()
        status = await load_page(self.page, self.url or f"{self.site}/")
        if self.url and status == 404:
            raise chat_lost_error()
        self._loaded_url, self._loaded_at = self.page.url, time.monotonic()

    async def _bind_new_url(self, snapshot: PageSnapshot) -> None:
        """Binds a new chat's address, which is ours only if it shows what was sent."""
        url = addresses.canonical_chat_url(snapshot.url, self.site)
        if (
            url
            and self.key
            and any(self.find(send, snapshot) for send in self.sends_awaiting_url.values())
        ):
            # Set first: whoever finds the binding has to find this tab under it.
            self.url = url
            await asyncio.to_thread(self.store.bind, self.key, url, list(self.sends_awaiting_url))
            self.sends_awaiting_url.clear()

    async def _on_navigation(self, _: object = None) -> None:
        # The address may come when nobody is asking.
        if self.sends_awaiting_url and self.is_open:
            with suppress(Error, HitchError):
                await self._bind_new_url(await self._read())

    def _on_crash(self, page: Page) -> None:
        self._crashed = self._crashed or page is self._page


async def load_page(page: Page, url: str) -> int | None:
    """Loads a URL of the site, and returns the HTTP status."""
    try:
        response = await _goto(page, url)
    except Error as error:
        if page.is_closed():
            raise
        raise _unreachable_error(
            error.message.splitlines()[0].removeprefix("Page.goto: ")
        ) from error
    # A challenge is served as 403 or 503, and is for the person to see.
    if response and response.status >= 500 and response.status != 503:
        raise _unreachable_error(f"HTTP {response.status}")
    return response.status if response else None


def chat_lost_error() -> HitchError:
    return HitchError(
        Code.CHAT_LOST,
        "ChatGPT does not show that conversation. It was deleted, or is another account's.",
        "Go on in a fresh chat.",
    )


async def _goto(page: Page, url: str) -> Response | None:
    """Loads `url`, and again if the page's own navigation interrupts that.

    A challenge page reloads itself once it is passed. The pause lets the interrupted load end,
    or it would interrupt the next try in turn.
    """
    load = partial(page.goto, url, wait_until="domcontentloaded", timeout=LOAD_SECONDS * 1000)
    for pause in _RETRY_PAUSES:
        try:
            return await load()
        except Error as error:
            if page.is_closed() or not any(words in error.message for words in _INTERRUPTED):
                raise
        await asyncio.sleep(pause)
    return await load()


def _unreachable_error(reason: str) -> HitchError:
    return HitchError(
        Code.DRIVER_FAILED,
        f"ChatGPT's page did not load: {reason}",
        "Check the network and the proxy, then try again.",
    )


def _progress(snapshot: PageSnapshot) -> object:
    return (
        snapshot.stoppable,
        snapshot.signs,
        [(turn.id, turn.size) for turn in snapshot.turns[-1:]],
    )
