"""Refs are `e<generation>.<n>`. A new snapshot or another page ends a generation."""

from contextlib import suppress

from playwright.async_api import Error, Locator, Page

from hitch.browser.preview import outline
from hitch.errors import Code, HitchError

_LOOK_AGAIN = "Take a new browser_snapshot, or use browser_find."


class Refs:
    def __init__(self) -> None:
        self._generation = 0
        self._of: tuple[Page, str] | None = None
        # Playwright's refs to ours. It uses its own again on the next page.
        self._names: dict[str, str] = {}
        self._snapshot: str | None = None

    def are_of(self, page: Page) -> bool:
        return self._of == (page, page.url)

    def loaded(self, page: Page) -> None:
        """A page has a new document, perhaps at the same address."""
        if self._of and self._of[0] is page:
            self._of = None

    async def snapshot(self, page: Page) -> str:
        self._of = None
        self._snapshot = outline.text(await self.nodes(page))
        return self._snapshot

    def last_snapshot(self, page: Page) -> str:
        if self._snapshot is None or not self.are_of(page):
            raise HitchError(Code.NOT_FOUND, "This page has no snapshot.", "Leave offset out.")
        return self._snapshot

    async def nodes(self, page: Page) -> list[outline.Node]:
        """As the page is now. Refs that are alive stay so."""
        tree = await page.aria_snapshot_json(mode="ai")
        if not self.are_of(page):
            self._generation += 1
            self._of, self._names, self._snapshot = (page, page.url), {}, None
        return list(outline.nodes(tree, self._name))

    async def element(self, page: Page, ref: str) -> Locator:
        own = next((own for own, name in self._names.items() if name == ref), None)
        if own is None or not self.are_of(page):
            message = f"No element is {ref}: refs end with a navigation or a new snapshot."
            raise HitchError(Code.NOT_FOUND, message, _LOOK_AGAIN)
        element = page.locator(f"aria-ref={own}")
        with suppress(Error):  # Its frame is gone.
            if await element.count():
                return element
        raise HitchError(Code.NOT_FOUND, f"{ref} is no longer on the page.", _LOOK_AGAIN)

    def _name(self, own: str) -> str:
        return self._names.setdefault(own, f"e{self._generation}.{len(self._names) + 1}")
