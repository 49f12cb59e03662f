"""Opens ChatGPT's settings pages, and finds the controls on them by hitch's selectors."""

import json
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from typing import Any

from playwright.async_api import BrowserContext, Locator, Page
from playwright.async_api import Error as PlaywrightError

from hitch.browser.addresses import is_on
from hitch.browser.dom import PageSnapshot, poll, take_snapshot
from hitch.browser.messages import (
    PageCondition,
    SelectorProbe,
)
from hitch.browser.selectors import FILE, Selectors
from hitch.common.errors import Code, HitchError

LOAD_SECONDS = 45
# How long a page may take to be drawn, and the rest of it once a part is there.
PAGE_SECONDS = 20
PART_SECONDS = 3
_LANGUAGE_COOKIE = "oai-locale"
_OBSTACLES: dict[PageCondition | None, str] = {
    PageCondition.CHALLENGE: "ChatGPT shows a challenge, which only a person may answer.",
    PageCondition.LOGIN: "hitch's browser is not signed in to ChatGPT.",
}


class SettingsPage:
    """Drives ChatGPT's settings. A target is used only if exactly one visible thing matches."""

    def __init__(self, page: Page, site: str, selectors: Selectors, seconds: float) -> None:
        self.page = page
        self.site = site
        self.probe: dict[str, SelectorProbe] = {}
        self.plugin_name = ""
        self._selectors = selectors
        self._absent_paths: set[str] = set()
        self._deadline = time.monotonic() + seconds

    def polls(self, seconds: float) -> AsyncIterator[float]:
        """Polls at least once, and no more after the whole set-up's time is over."""
        return poll(min(seconds, self._deadline - time.monotonic()))

    async def visit(self, name: str) -> None:
        """Opens the first of a page's paths that shows the settings."""
        for path in self._selectors.pages[name].split():
            if path not in self._absent_paths and await self._load(path):
                return
            self._absent_paths.add(path)
        raise self.selector_error("settings")

    async def _load(self, path: str) -> bool:
        response = await self.page.goto(
            self.site + path, wait_until="domcontentloaded", timeout=LOAD_SECONDS * 1000
        )
        if response and response.status == 404:
            return False
        async for _ in self.polls(PAGE_SECONDS):
            await self._require_signed_in()
            if await self.count("settings"):
                return True
            # The site sends a path that it does not have to a new chat.
            if self.page.url == f"{self.site}/" and await self._shows_chat():
                # The next path may differ from this page only after the #, which loads nothing.
                await self.page.goto("about:blank")
                break
        return False

    def all(self, target: str, within: Locator | None = None) -> Locator:
        name = json.dumps(self.plugin_name, ensure_ascii=False)
        selector = self._selectors.connector[target].replace("$name", name)
        return (within or self.page).locator(selector).filter(visible=True)

    async def count(self, target: str, seconds: float = 0, within: Locator | None = None) -> int:
        """Counts the target's matches, after waiting up to `seconds` for the first."""
        async for _ in self.polls(seconds):
            if count := await self._count(target, within):
                break
        self.probe[target] = SelectorProbe(selector=self._selectors.connector[target], count=count)
        return count

    async def one(self, target: str, within: Locator | None = None) -> Locator:
        if await self.count(target, PART_SECONDS, within) != 1:
            raise self.selector_error(target)
        return self.all(target, within)

    def selector_error(self, target: str) -> HitchError:
        count = self.probe[target].count if target in self.probe else 0
        found = f"{count} things" if count > 1 else "nothing"
        return make_selector_error(
            f"The ChatGPT page has {found} for the selector connector.{target}."
        )

    async def _count(self, target: str, within: Locator | None) -> int:
        # Another site's page, on the way to hitch's own, has none of ChatGPT's targets.
        if not is_on(self.page.url, self.site):
            return 0
        try:
            return await self.all(target, within).count()
        except PlaywrightError as error:
            if "context was destroyed" in error.message:
                return 0
            if "selector" in error.message:
                raise make_selector_error(
                    f"The selector connector.{target} cannot be read."
                ) from error
            raise

    async def _require_signed_in(self) -> None:
        found = (await self._snapshot()).obstacle
        if obstacle := _OBSTACLES.get(found):
            raise HitchError(
                Code.CONNECTOR_NEEDS_HUMAN, obstacle, "Run `hitch login`, and try again."
            )

    async def _shows_chat(self) -> bool:
        return (await self._snapshot()).lacking != "composer"

    async def _snapshot(self) -> PageSnapshot:
        url = self.page.url
        if "/auth/" in url or not is_on(url, self.site):
            return PageSnapshot(url=url, signs=frozenset({"login"}))
        # A page that is replaced meanwhile is looked at again.
        with suppress(PlaywrightError):
            return await take_snapshot(self.page, self._selectors.chat)
        return PageSnapshot(url=url, lacking="composer")


@asynccontextmanager
async def show_in_english(context: BrowserContext, site: str) -> AsyncIterator[None]:
    """Asks for English pages meanwhile, since only a label tells some controls from others.

    The cookie is in hitch's own profile. The account's language stays as it is.
    """
    before: list[Any] = [c for c in await context.cookies(site) if c["name"] == _LANGUAGE_COOKIE]
    await context.clear_cookies(name=_LANGUAGE_COOKIE)
    await context.add_cookies([{"name": _LANGUAGE_COOKIE, "value": "en-US", "url": site}])
    try:
        yield
    finally:
        with suppress(PlaywrightError):  # Chromium has gone, and the cookie with its session.
            await context.clear_cookies(name=_LANGUAGE_COOKIE)
            await context.add_cookies(before)


def make_selector_error(message: str) -> HitchError:
    hint = f"You can mend it in {FILE}: see docs/dev/selectors.md."
    return HitchError(Code.CONNECTOR_DOM_CHANGED, message, hint)
