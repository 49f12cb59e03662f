"""Adds a table to TOML text and takes it out again, touching no other line.

tomlkit reads and renders. It does not delete, since it would take along the comments that follow
a table, and those belong to whatever comes next.
"""

import re
from collections.abc import Iterator
from typing import Any

import tomlkit

_TOKEN = re.compile(
    r'''"""(?:\\.|[^\\])*?"{3,5}|"(?:\\.|[^"\\])*"|'{3}.*?'{3,5}|'[^']*'|#[^\n]*|[][{}\n]''', re.S
)
_DEPTH = {"[": 1, "{": 1, "]": -1, "}": -1}


def parse(text: str) -> dict[str, Any]:
    return tomlkit.parse(text).unwrap()


def add(text: str, keys: tuple[str, ...], value: Any, newline: str) -> str:
    for key in reversed(keys):
        value = {key: value}
    table = tomlkit.dumps(value).replace("\n", newline)
    if not text:
        return table
    # Ending as the file did is what lets `remove` give back a file with no last newline.
    return text + newline + (table if text.endswith("\n") else table.removesuffix(newline))


def remove(text: str, keys: tuple[str, ...], made: int) -> str:
    """`made` does not matter here: a header implies the tables above it."""
    kept: list[str] = []
    table: tuple[str, ...] = ()
    follows_blank = False
    for statement in _statements(text):
        path = _path(parse(statement))
        if is_header := statement.lstrip().startswith("["):
            table = path
        if not path or (path if is_header else table + path)[: len(keys)] != keys:
            kept.append(statement)
            follows_blank = statement in ("\n", "\r\n")
            continue
        if is_header and follows_blank:
            kept.pop()
        follows_blank = False
        if kept and not statement.endswith("\n"):
            kept[-1] = kept[-1].removesuffix("\n").removesuffix("\r")
    return "".join(kept)


def _statements(text: str) -> Iterator[str]:
    """Lines, but for a string or an array that runs over several."""
    start = depth = 0
    for token in _TOKEN.finditer(text):
        depth += _DEPTH.get(token[0], 0)
        if token[0] == "\n" and not depth:
            yield text[start : token.end()]
            start = token.end()
    yield text[start:]


def _path(value: object) -> tuple[str, ...]:
    if isinstance(value, dict) and len(value) == 1:
        ((key, inner),) = value.items()
        return (key, *_path(inner))
    return ()
