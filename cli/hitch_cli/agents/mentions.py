"""MERGED: write one docstring for this file.

Whether the user, and nobody else, has called for an agent.

The work that ChatGPT words for an agent, when the user has asked for it.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from hitch.browser.messages import ChatTurn
from hitch_cli.agents.c2c import is_fence, is_prefixed, parse_fields, strip_markdown


def has_mention(text: str, marker: str) -> bool:
    """As a word of its own, in any case: not in `me@agent.example` or `@agents`."""
    if not marker.strip():
        return False
    word = rf"(?<![A-Za-z0-9@_-]){re.escape(marker.strip())}(?![A-Za-z0-9@_-])"
    return re.search(word, text, re.I) is not None


def is_from_user(turn: ChatTurn) -> bool:
    """An agent's report may quote the marker, and must not authorize its own next run."""
    return turn.role == "user" and not turn.by_hitch and not is_prefixed(turn.text)


def authorizes(turn: ChatTurn, marker: str) -> bool:
    return is_from_user(turn) and has_mention(turn.text, marker)


_DIRECTIVE = "DIRECTIVE"


@dataclass(frozen=True)
class ChatExchange:
    """The last user's turn, and the finished reply to it if there is one."""

    asked: ChatTurn | None = None
    reply: ChatTurn | None = None


def last_exchange(turns: Sequence[ChatTurn]) -> ChatExchange:
    asked = next((turn for turn in reversed(turns) if turn.role == "user"), None)
    if asked is None or asked is turns[-1] or not turns[-1].finished:
        return ChatExchange(asked)
    return ChatExchange(asked, turns[-1])


def parse_directive(markdown: str) -> str | None:
    """The rest of a reply that starts with the prefix, and has DIRECTIVE before any STATE."""
    if not is_prefixed(markdown):
        return None
    lines = markdown.strip().splitlines()
    for number, line in enumerate(lines):
        names = parse_fields(strip_markdown(line)).names
        if _DIRECTIVE in names and "STATE" not in names[: names.index(_DIRECTIVE)]:
            return _directive_body(line, lines[number + 1 :], is_fence(lines[0]))
        if "STATE" in names:
            break
    return None


def _directive_body(first: str, rest: list[str], is_fenced: bool) -> str | None:
    """It keeps its own Markdown, less what closes the name's emphasis or the message's fence."""
    after_name = first.partition(_DIRECTIVE)[2]
    _, _, start = after_name.partition(":")
    fences = [number for number, line in enumerate(rest) if is_fence(line)]
    if is_fenced and fences:
        rest = rest[: fences[-1]] + rest[fences[-1] + 1 :]
    return "\n".join((start.lstrip("*_"), *rest)).strip() or None
