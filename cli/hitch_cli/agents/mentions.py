"""Recognises a request for an agent in a conversation.

The user writes a marker, such as @agent. ChatGPT, which has been given the FOLLOW rules, answers
with a DIRECTIVE that describes the work. Only the user's own turn authorizes anything.
"""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass

from hitch.browser.messages import ChatTurn
from hitch_cli.agents.c2c import is_fence, is_prefixed, parse_fields, strip_markdown, truncate_utf8

_DIRECTIVE = "DIRECTIVE"

_FOLLOW = """How this chat works (from hitch, once)

A coding agent on my machine now reads this chat. Talk with me as before. Only when I write \
{marker} and ask for work, look at the code through the hitch connector (workspace="{id}"), and \
answer in one code block whose first line is [C2C] and whose second starts with DIRECTIVE: and \
gives the work, with no STATE line. When the agent reports EXECUTED, read the real diff before \
you judge it, and answer in the same form as its report, with STATE: DONE or BLOCKED."""


@dataclass(frozen=True)
class ChatExchange:
    """The last user turn, and the finished reply to it if there is one."""

    asked: ChatTurn | None = None
    reply: ChatTurn | None = None


def last_exchange(turns: Sequence[ChatTurn]) -> ChatExchange:
    asked = next((turn for turn in reversed(turns) if turn.role == "user"), None)
    if asked is None or asked is turns[-1] or not turns[-1].finished:
        return ChatExchange(asked)
    return ChatExchange(asked, turns[-1])


def authorizes(turn: ChatTurn, marker: str) -> bool:
    """Returns whether the user wrote this turn, and it mentions the marker."""
    return is_from_user(turn) and has_mention(turn.text, marker)


def is_from_user(turn: ChatTurn) -> bool:
    """Returns whether the user typed this turn, rather than hitch.

    An agent's report may quote the marker, and must not authorize its own next run.
    """
    return turn.role == "user" and not turn.by_hitch and not is_prefixed(turn.text)


def has_mention(text: str, marker: str) -> bool:
    """Finds the marker as a whole word, in any case: not in `me@agent.example` or `@agents`."""
    if not marker.strip():
        return False
    word = rf"(?<![A-Za-z0-9@_-]){re.escape(marker.strip())}(?![A-Za-z0-9@_-])"
    return re.search(word, text, re.I) is not None


def follow_rules(marker: str, workspace_id: str) -> str:
    """Returns the instructions that tell ChatGPT when and how to write a DIRECTIVE."""
    quoted = json.dumps(truncate_utf8(marker, 100), ensure_ascii=False)
    return _FOLLOW.format(marker=quoted, id=workspace_id)


def parse_directive(markdown: str) -> str | None:
    """Returns the work in a reply that starts with [C2C] and has DIRECTIVE before any STATE."""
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
    """Returns the text with its Markdown, less the marks that close the name and the fence."""
    after_name = first.partition(_DIRECTIVE)[2]
    _, _, start = after_name.partition(":")
    fences = [number for number, line in enumerate(rest) if is_fence(line)]
    if is_fenced and fences:
        rest = rest[: fences[-1]] + rest[fences[-1] + 1 :]
    return "\n".join((start.lstrip("*_"), *rest)).strip() or None
