"""What the owner reads before deciding: all of it, with nothing invisible."""

import re
from collections.abc import Iterable

from hitch.errors import Code, HitchError

MAX_LINES = 5000
MAX_CHARS = 500_000

# Python calls these printable, though a screen shows nothing of them. The last opens our notation.
_BLANK = re.compile(
    "[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0"
    "\U000e0100-\U000e01ef\u27e8]"
)


def visible(text: str) -> str:
    """One line, in which no two texts look alike for want of a glyph."""
    body = text.rstrip(" \t")
    shown = (
        c if c == "\t" or (c.isprintable() and not _BLANK.match(c)) else _code(c) for c in body
    )
    return "".join([*shown, *map(_code, text[len(body) :])])


def whole(lines: Iterable[str]) -> list[str]:
    """Nothing is ever cut: what is too long to be read cannot be approved."""
    shown: list[str] = []
    chars = 0
    for line in lines:
        chars += len(line)
        if len(shown) == MAX_LINES or chars > MAX_CHARS:
            raise too_large(f"{MAX_LINES:,} lines and {MAX_CHARS:,} characters")
        # A diff's margin before an empty line is no trailing space.
        shown.append(line if line == " " else visible(line))
    return shown


def too_large(limit: str) -> HitchError:
    message = f"This needs the owner's approval, and one request may hold only {limit}."
    return HitchError(Code.TOO_LARGE, message, "Ask for it in parts, or leave it to the owner.")


def _code(character: str) -> str:
    return f"\u27e8U+{ord(character):04X}\u27e9"
