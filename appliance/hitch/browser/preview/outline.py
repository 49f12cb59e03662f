"""Renders a page's accessibility tree as lines of text, and names its elements by refs."""

import json
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from difflib import SequenceMatcher
from typing import Any

from playwright.async_api import Error, Locator, Page

from hitch.browser.preview.messages import PAGE_CHARS, FindTask, clip_text
from hitch.common import replies
from hitch.common.errors import Code, HitchError

MAX_SNAPSHOT_CHARS = 1_000_000
MATCH_CHARS = 300
FUZZY_LIKENESS = 0.6
_MAX_INDENT = 20
_NOT_ATTRIBUTES = {"role", "name", "text", "children", "ref", "baseURI"}

_LOOK_AGAIN = "Take a new browser_snapshot, or use browser_find."


@dataclass(frozen=True)
class OutlineNode:
    depth: int
    role: str
    # What a person would call it by.
    labels: tuple[str, ...]
    line: str


class ElementRefs:
    """Gives out refs, as `e<generation>.<n>`. A new snapshot or another page ends a generation."""

    def __init__(self) -> None:
        self._generation = 0
        self._page_and_url: tuple[Page, str] | None = None
        # Playwright's refs to ours. It uses its own again on the next page.
        self._names: dict[str, str] = {}
        self._snapshot: str | None = None

    def belong_to(self, page: Page) -> bool:
        return self._page_and_url == (page, page.url)

    def on_page_loaded(self, page: Page) -> None:
        """Ends the generation when its page has a new document, perhaps at the same URL."""
        if self._page_and_url and self._page_and_url[0] is page:
            self._page_and_url = None

    async def snapshot(self, page: Page) -> str:
        self._page_and_url = None
        self._snapshot = render_outline(await self.nodes(page))
        return self._snapshot

    def last_snapshot(self, page: Page) -> str:
        if self._snapshot is None or not self.belong_to(page):
            raise HitchError(Code.NOT_FOUND, "This page has no snapshot.", "Leave offset out.")
        return self._snapshot

    async def nodes(self, page: Page) -> list[OutlineNode]:
        """Returns the page's nodes as they are now. Refs that are valid stay so."""
        tree = await page.aria_snapshot_json(mode="ai")
        if not self.belong_to(page):
            self._generation += 1
            self._page_and_url, self._names, self._snapshot = (page, page.url), {}, None
        return list(flatten_tree(tree, self._assign_ref))

    async def element(self, page: Page, ref: str) -> Locator:
        own = next((own for own, name in self._names.items() if name == ref), None)
        if own is None or not self.belong_to(page):
            message = f"No element is {ref}: refs end with a navigation or a new snapshot."
            raise HitchError(Code.NOT_FOUND, message, _LOOK_AGAIN)
        element = page.locator(f"aria-ref={own}")
        with suppress(Error):  # Its frame is gone.
            if await element.count():
                return element
        raise HitchError(Code.NOT_FOUND, f"{ref} is no longer on the page.", _LOOK_AGAIN)

    def _assign_ref(self, own: str) -> str:
        return self._names.setdefault(own, f"e{self._generation}.{len(self._names) + 1}")


def flatten_tree(tree: list[Any], name_ref: Callable[[str], str]) -> Iterator[OutlineNode]:
    """Yields the nodes of Playwright's tree. Page text is quoted, so it cannot pass for a ref."""
    stack = [(0, "", each) for each in reversed(tree)]
    while stack:
        depth, around, item = stack.pop()
        found = {"role": "text", "text": item} if isinstance(item, str) else item
        ref = found.get("ref", around)
        is_wrapper = found["role"] == "generic" and not {"name", "text", "cursor"} & found.keys()
        if not is_wrapper:
            labels = tuple(found[key] for key in ("name", "text", "placeholder") if key in found)
            # Bare text, or an option, goes by the element around it.
            yield OutlineNode(
                depth, found["role"], labels, _render_line(found, name_ref(ref) if ref else "")
            )
        below = depth if is_wrapper else depth + 1
        stack += [(below, ref, each) for each in reversed(found.get("children", ()))]


def render_outline(found: list[OutlineNode]) -> str:
    whole = "".join(f"{' ' * min(node.depth, _MAX_INDENT)}{node.line}\n" for node in found)
    if len(whole) > MAX_SNAPSHOT_CHARS:
        return f"{whole[:MAX_SNAPSHOT_CHARS]}\n[The rest is left out. browser_find searches it.]"
    return whole


def outline_page(snapshot: str, offset: int) -> tuple[str, int | None]:
    """Returns whole lines, unless one alone is too long, and the offset of what follows."""
    part = replies.head(snapshot[offset:], PAGE_CHARS)
    if offset + len(part) >= len(snapshot):
        return part, None
    part = part[: part.rfind("\n") + 1] or part
    return part, offset + len(part)


def find_matches(found: list[OutlineNode], wanted: FindTask) -> tuple[tuple[str, ...], int]:
    """Returns the best matches that fit in a reply, and how many there are in all."""
    role = (wanted.role or "").casefold()
    scored = [(_score(node, wanted), node) for node in found if role in ("", node.role)]
    best = [node for score, node in sorted(scored, key=lambda pair: -pair[0]) if score]
    lines = (clip_text(node.line, MATCH_CHARS) for node in best[: wanted.limit])
    return tuple(replies.fit_texts(lines, PAGE_CHARS)), len(best)


def _render_line(found: dict[str, Any], ref: str) -> str:
    words = [found["role"], *([f"[{ref}]"] if ref else [])]
    if "name" in found:
        words.append(_quote(found["name"]))
    for key, value in found.items():
        if key not in _NOT_ATTRIBUTES:
            words.append(key if value is True else f"{key}={_quote(value)}")
    return " ".join(words) + (f": {_quote(found['text'])}" if "text" in found else "")


def _quote(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def _score(node: OutlineNode, wanted: FindTask) -> float:
    if not (query := _normalize(wanted.query)):
        return 1
    labels = [_normalize(label) for label in node.labels]
    if query in labels:
        return 3
    if wanted.match_mode != "exact" and any(query in label for label in labels):
        return 2
    if wanted.match_mode != "fuzzy":
        return 0
    pairs = (SequenceMatcher(None, label, query) for label in labels)
    near = (pair.ratio() for pair in pairs if pair.real_quick_ratio() >= FUZZY_LIKENESS)
    return max((likeness for likeness in near if likeness >= FUZZY_LIKENESS), default=0)


def _normalize(label: str) -> str:
    return " ".join(label.casefold().split())
