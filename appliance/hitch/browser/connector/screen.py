"""ChatGPT's settings in one tab. A target is used only if exactly one thing on show matches it."""

import time
from collections.abc import AsyncIterator
from contextlib import suppress

from playwright.async_api import Error as PlaywrightError
from playwright.async_api import Locator, Page

from hitch.browser.addresses import is_on
from hitch.browser.connector.messages import Probe
from hitch.browser.pacing import during
from hitch.browser.selectors import FILE, Selectors
from hitch.errors import Code, HitchError

LOAD_SECONDS = 45
# For a page to be drawn, and for the rest of it once a part is there.
PAGE_SECONDS = 20
PART_SECONDS = 3


class Screen:
    def __init__(self, page: Page, site: str, selectors: Selectors, seconds: float) -> None:
        self.page = page
        self.site = site
        self.probe: dict[str, Probe] = {}
        self._selectors = selectors
        self._deadline = time.monotonic() + seconds

    def polls(self, seconds: float) -> AsyncIterator[float]:
        """At least one, and no more after the whole set-up's time is over."""
        return during(min(seconds, self._deadline - time.monotonic()))

    async def visit(self, path: str, marker: str, seconds: float = PAGE_SECONDS) -> bool:
        """Whether the target `marker` came to show."""
        url = self.site + path
        await self.page.goto(url, wait_until="domcontentloaded", timeout=LOAD_SECONDS * 1000)
        async for _ in self.polls(seconds):
            await self._require_no_wall()
            if await self.count(marker):
                return True
        return False

    def all(self, target: str, within: Locator | None = None) -> Locator:
        return (within or self.page).locator(self._selectors.connector[target]).filter(visible=True)

    async def count(self, target: str, seconds: float = 0, within: Locator | None = None) -> int:
        """Waits so long for the first."""
        async for _ in self.polls(seconds):
            if count := await self._count(target, within):
                break
        self.probe[target] = Probe(selector=self._selectors.connector[target], count=count)
        return count

    async def one(self, target: str, within: Locator | None = None) -> Locator:
        if await self.count(target, PART_SECONDS, within) != 1:
            raise self.changed(target)
        return self.all(target, within)

    def changed(self, target: str) -> HitchError:
        count = self.probe[target].count if target in self.probe else 0
        found = f"{count} things" if count > 1 else "nothing"
        return _unusable(f"The ChatGPT page has {found} for the selector connector.{target}.")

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
                raise _unusable(f"The selector connector.{target} cannot be read.") from error
            raise

    async def _require_no_wall(self) -> None:
        chat, wall = self._selectors.chat, None
        # A page that is replaced meanwhile is looked at again.
        with suppress(PlaywrightError):
            title, url = await self.page.title(), self.page.url
            if title.startswith("Just a moment") or await self._shows(chat["challenge"]):
                wall = "ChatGPT shows a challenge, which only a person may answer."
            elif "/auth/" in url or not is_on(url, self.site) or await self._shows(chat["login"]):
                wall = "hitch's browser is not signed in to ChatGPT."
        if wall:
            raise HitchError(Code.CONNECTOR_NEEDS_HUMAN, wall, "Run `hitch login`, and try again.")

    async def _shows(self, selector: str) -> bool:
        return bool(await self.page.locator(selector).filter(visible=True).count())


def _unusable(message: str) -> HitchError:
    hint = f"You can mend it in {FILE}: see docs/selectors.md."
    return HitchError(Code.CONNECTOR_DOM_CHANGED, message, hint)
