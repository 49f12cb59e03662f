"""The work that ChatGPT words for an agent, when the user has asked for it."""

from collections.abc import Sequence
from dataclasses import dataclass

from hitch.browser.messages import Turn
from hitch_cli.control.c2c.notation import fields, is_fence, is_prefixed, plain

_NAME = "DIRECTIVE"


@dataclass(frozen=True)
class Exchange:
    """The last user's turn, and the finished reply to it if there is one."""

    asked: Turn | None = None
    reply: Turn | None = None


def last_exchange(turns: Sequence[Turn]) -> Exchange:
    asked = next((turn for turn in reversed(turns) if turn.role == "user"), None)
    if asked is None or asked is turns[-1] or not turns[-1].finished:
        return Exchange(asked)
    return Exchange(asked, turns[-1])


def directive(markdown: str) -> str | None:
    """The rest of a reply that starts with the prefix, and has DIRECTIVE before any STATE."""
    if not is_prefixed(markdown):
        return None
    lines = markdown.strip().splitlines()
    for number, line in enumerate(lines):
        names = fields(plain(line)).names
        if _NAME in names and "STATE" not in names[: names.index(_NAME)]:
            return _body(line, lines[number + 1 :], is_fence(lines[0]))
        if "STATE" in names:
            break
    return None


def _body(first: str, rest: list[str], is_fenced: bool) -> str | None:
    """It keeps its own Markdown, less what closes the name's emphasis or the message's fence."""
    after_name = first.partition(_NAME)[2]
    _, _, start = after_name.partition(":")
    fences = [number for number, line in enumerate(rest) if is_fence(line)]
    if is_fenced and fences:
        rest = rest[: fences[-1]] + rest[fences[-1] + 1 :]
    return "\n".join((start.lstrip("*_"), *rest)).strip() or None
