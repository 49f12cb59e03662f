"""Whether the user, and nobody else, has called for an agent."""

import re

from hitch.browser.messages import Turn
from hitch_cli.control.c2c.notation import is_prefixed


def mentions(text: str, marker: str) -> bool:
    """As a word of its own, in any case: not in `me@agent.example` or `@agents`."""
    if not marker.strip():
        return False
    word = rf"(?<![A-Za-z0-9@_-]){re.escape(marker.strip())}(?![A-Za-z0-9@_-])"
    return re.search(word, text, re.I) is not None


def is_own_words(turn: Turn) -> bool:
    """An agent's report may quote the marker, and must not authorize its own next run."""
    return turn.role == "user" and not turn.by_hitch and not is_prefixed(turn.text)


def authorizes(turn: Turn, marker: str) -> bool:
    return is_own_words(turn) and mentions(turn.text, marker)
