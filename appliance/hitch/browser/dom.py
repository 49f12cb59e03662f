"""MERGED: write one docstring for this file.

Bounded waits.

Runs the functions in scripts/ inside a page. They leave nothing behind there.

What a chat page shows at one moment. All of it is the page's word, and untrusted.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Mapping, Sequence
from importlib.resources import files
from typing import Any, Literal

from playwright.async_api import Error, Page

from hitch.browser import selectors
from hitch.browser.messages import PageCondition
from hitch.common.values import Value
from hitch.policy import parsing

POLL_SECONDS = 0.1


async def poll(seconds: float) -> AsyncIterator[float]:
    """Yields the time gone by: at once, then ever less often, and a last time at the end."""
    start, pause = time.monotonic(), POLL_SECONDS / 8
    yield 0
    while (left := start + seconds - time.monotonic()) > 0:
        await asyncio.sleep(min(pause, left))
        pause = min(pause * 2, POLL_SECONDS)
        yield time.monotonic() - start


SCRIPT_SECONDS = 30

_LIBRARY = "\n".join(script.read_text() for script in (files(__package__) / "scripts").iterdir())


async def run_script(page: Page, function: str, **arguments: object) -> Any:
    """The arguments travel as data, so neither a message nor a selector can become code."""
    try:
        async with asyncio.timeout(SCRIPT_SECONDS):
            return await page.evaluate(
                f"(given) => {{ {_LIBRARY}\nreturn {function}(given); }}", arguments
            )
    except TimeoutError as error:
        await page.close()
        raise Error("The page stopped responding.") from error


MAX_TURNS = 50
MAX_CHARS = 500_000

# Where there are several, the first is what a person has to deal with first.
_OBSTACLES = {
    "challenge": PageCondition.CHALLENGE,
    "login": PageCondition.LOGIN,
    "rate_limit": PageCondition.RATE_LIMITED,
    "confirmation": PageCondition.CONFIRMATION,
}


class ShownTurn(Value):
    """A turn."""

    id: str
    role: Literal["user", "assistant"]
    # Empty for a reply whose text was not asked for.
    text: str
    images: tuple[str, ...]
    # It has the button that a finished turn gains.
    marked: bool
    # Grows as a reply does.
    size: int


class PageSnapshot(Value):
    url: str
    signs: frozenset[str] = frozenset()
    turns: tuple[ShownTurn, ...] = ()
    stoppable: bool = False
    # A selector that should have matched.
    lacking: str | None = None

    @property
    def obstacle(self) -> PageCondition | None:
        return next((found for sign, found in _OBSTACLES.items() if sign in self.signs), None)

    @property
    def asked(self) -> list[ShownTurn]:
        return [turn for turn in self.turns if turn.role == "user"]

    def is_finished(self, turn: ShownTurn) -> bool:
        if turn.role == "user":
            return True
        is_open = self.stoppable or bool(self.signs & {"confirmation", "failure"})
        return turn.marked and not (is_open and turn == self.turns[-1])


async def take_snapshot(
    page: Page, css: Mapping[str, str], written: Sequence[str] | bool = ()
) -> PageSnapshot:
    """`written` names the replies whose text is wanted, or is True for all."""
    untrusted = await run_script(
        page, "see", css=css, maxTurns=MAX_TURNS, maxChars=MAX_CHARS, written=written or []
    )
    if name := untrusted.get("malformed"):
        raise parsing.policy_error(selectors.FILE, None, f"chat.{name} is not a CSS selector")
    return PageSnapshot.model_validate(untrusted)
