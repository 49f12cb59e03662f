"""Adds a member to JSON with comments and takes it out again, touching nothing around it.

Comments and trailing commas are overwritten with spaces, so that the standard parser reads the
text and every position that it gives is also a position in the original.
"""

import json
import re
from dataclasses import dataclass
from typing import Any

_STRING = r'("(?:\\.|[^"\\\n])*+"?)'
_COMMENT = re.compile(rf"{_STRING}|//[^\r\n]*|/\*.*?(?:\*/|(\Z))", re.S)
_TRAILING_COMMA = re.compile(rf"{_STRING}|,(?=\s*[]}}])")
_BETWEEN = re.compile(r"[\s,:]*+")
_DECODER = json.JSONDecoder()


@dataclass(frozen=True)
class _Member:
    start: int
    value: int
    end: int


def parse(text: str) -> Any:
    return json.loads(_plain(text)) if text.strip() else {}


def add(text: str, keys: tuple[str, ...], value: Any, newline: str) -> str:
    """As the last member, with whichever objects above it are missing."""
    plain = _plain(text)
    members, close = _members(plain, plain.index("{"))
    while keys[0] in members:
        members, close = _members(plain, members[keys[0]].value)
        keys = keys[1:]
    for key in reversed(keys[1:]):
        value = {key: value}
    end = len(text[:close].rstrip())
    if "\n" in text[end:close]:
        step = found[1] if (found := re.search(r'\n([ \t]+)"', plain)) else "  "
        margin = newline + text[end:close].rpartition("\n")[2] + step
        member = f'\n"{keys[0]}": {json.dumps(value, indent=step)}'.replace("\n", margin)
        end += len(text[end:close]) - len(text[end:close].lstrip(" \t"))
    else:
        member = f'"{keys[0]}": {json.dumps(value)}'
    if not members:
        return text[:end] + member + text[end:]
    last = max(each.end for each in members.values())
    if "," in _uncommented(text)[last:close]:
        return f"{text[:end]}{member},{text[end:]}"
    return f"{text[:last]},{text[last:end]}{member}{text[end:]}"


def remove(text: str, keys: tuple[str, ...], made: int) -> str:
    """The `made` objects above it go too, unless something else was put in them."""
    text = _without(text, keys)
    for above in range(1, made + 1):
        member = _find(text, keys[:-above])
        if text[member.value + 1 : member.end - 1].strip():
            break
        text = _without(text, keys[:-above])
    return text


def _without(text: str, keys: tuple[str, ...]) -> str:
    member, bare = _find(text, keys), _uncommented(text)
    before, after = text[: member.start], text[member.end :]
    if comma := re.match(r"\s*,", bare[member.end :]):
        after = after[: comma.end() - 1] + after[comma.end() :]
    elif (lead := bare[: member.start].rstrip()).endswith(","):
        before = before[: len(lead) - 1] + before[len(lead) :]
    if re.match(r"[ \t]*\r?\n", after):  # It had its lines to itself.
        before = re.sub(r"\r?\n[ \t]*\Z", "", before)
    return before + after


def _find(text: str, keys: tuple[str, ...]) -> _Member:
    plain = _plain(text)
    member = _Member(0, plain.index("{"), len(text))
    for key in keys:
        member = _members(plain, member.value)[0][key]
    return member


def _members(plain: str, brace: int) -> tuple[dict[str, _Member], int]:
    """Those of the object that opens at `brace`, and where it closes."""
    members, end = {}, brace + 1
    while plain[start := _next(plain, end)] != "}":
        key, end = _DECODER.raw_decode(plain, start)
        _, end = _DECODER.raw_decode(plain, value := _next(plain, end))
        members[key] = _Member(start, value, end)
    return members, start


def _next(plain: str, position: int) -> int:
    return next(_BETWEEN.finditer(plain, position)).end()


def _plain(text: str) -> str:
    return _TRAILING_COMMA.sub(lambda found: found[1] or " ", _uncommented(text))


def _uncommented(text: str) -> str:
    # A string stays, and so does a comment that never ends, for the parser to complain of.
    return _COMMENT.sub(
        lambda found: found[0] if found.lastindex else re.sub(r"[^\n]", " ", found[0]), text
    )
