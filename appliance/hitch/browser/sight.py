"""What a chat page shows at one moment. All of it is the page's word, and untrusted."""

from collections.abc import Mapping, Sequence
from typing import Literal

from playwright.async_api import Page

from hitch.browser import scripting, selectors
from hitch.browser.messages import Condition
from hitch.policy import source
from hitch.values import Value

MAX_TURNS = 50
MAX_CHARS = 500_000

# Where there are several, the first is what a person has to deal with first.
_OBSTACLES = {
    "challenge": Condition.CHALLENGE,
    "login": Condition.LOGIN,
    "rate_limit": Condition.RATE_LIMITED,
    "confirmation": Condition.CONFIRMATION,
}


class Shown(Value):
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


class Sight(Value):
    url: str
    signs: frozenset[str] = frozenset()
    turns: tuple[Shown, ...] = ()
    stoppable: bool = False
    # A selector that should have matched.
    lacking: str | None = None

    @property
    def obstacle(self) -> Condition | None:
        return next((found for sign, found in _OBSTACLES.items() if sign in self.signs), None)

    @property
    def asked(self) -> list[Shown]:
        return [turn for turn in self.turns if turn.role == "user"]

    def is_finished(self, turn: Shown) -> bool:
        if turn.role == "user":
            return True
        is_open = self.stoppable or bool(self.signs & {"confirmation", "failure"})
        return turn.marked and not (is_open and turn == self.turns[-1])


async def see(page: Page, css: Mapping[str, str], written: Sequence[str] | bool = ()) -> Sight:
    """`written` names the replies whose text is wanted, or is True for all."""
    untrusted = await scripting.run(
        page, "see", css=css, maxTurns=MAX_TURNS, maxChars=MAX_CHARS, written=written or []
    )
    if name := untrusted.get("malformed"):
        raise source.invalid(selectors.FILE, None, f"chat.{name} is not a CSS selector")
    return Sight.model_validate(untrusted)
