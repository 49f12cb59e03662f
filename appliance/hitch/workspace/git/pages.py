"""Cutting an answer down to one reply, which says what it leaves out."""

import json
import re
from collections.abc import Iterable
from typing import Self

from hitch.replies import CONTENT_CHARS, cost
from hitch.values import Value
from hitch.workspace.git.diff import Diff

_NAMING = re.compile(rb'(?m)^(diff --git |--- "?a/|\+\+\+ "?b/|rename |copy |Binary files ).*')


class NoRepository(Value):
    is_repo: bool = False
    note: str = "No git repository is here. For one in a subfolder, give that folder as `path`."


class Page(Value):
    is_repo: bool = True
    has_more: bool
    next_offset: int | None
    note: str | None

    @classmethod
    def of(cls, next_offset: int | None, withheld: int = 0, /, **fields: object) -> Self:
        notes = []
        if withheld:
            notes.append(f"Policy withholds {withheld} changed file(s), names and content.")
        if next_offset is not None:
            notes.append(f"For the rest, call again with offset={next_offset}.")
        paging = {"has_more": next_offset is not None, "next_offset": next_offset}
        return cls.model_validate({**fields, **paging, "note": " ".join(notes) or None})


class DiffPage(Page):
    total_bytes: int
    offset: int
    returned_bytes: int
    withheld: int
    diff: str

    @classmethod
    def cut(
        cls, diff: Diff, offset: int, max_bytes: int, budget: int = CONTENT_CHARS, **fields: object
    ) -> Self:
        lines = _lines(diff.patch, offset, max_bytes, budget)
        end = offset + len(lines)
        return cls.of(
            end if end < len(diff.patch) else None,
            diff.withheld,
            total_bytes=len(diff.patch),
            offset=offset,
            returned_bytes=len(lines),
            withheld=diff.withheld,
            diff=_decode(lines),
            **fields,
        )


def how_many_fit(items: Iterable[Value]) -> int:
    """How many of the first items one reply can list."""
    count = spent = 0
    for item in items:
        if (spent := spent + size(item) + 1) > CONTENT_CHARS:
            break
        count += 1
    return count


def size(item: Value) -> int:
    return len(json.dumps(item.model_dump(), ensure_ascii=False))


def _decode(patch: bytes) -> str:
    """Escapes invalid bytes in file names. In content they show as U+FFFD, as in read_file."""
    named = _NAMING.sub(lambda line: line[0].decode(errors="backslashreplace").encode(), patch)
    return named.decode(errors="replace")


def _lines(patch: bytes, offset: int, max_bytes: int, budget: int) -> bytes:
    """Whole lines from `offset`, or the start of a line that is longer than a page."""
    page = patch[offset : offset + min(max_bytes, budget)]
    while (spent := cost(_decode(page))) > budget:
        page = page[: len(page) * budget // spent]
    if offset + len(page) >= len(patch):
        return page
    if b"\n" in page:
        return page[: page.rindex(b"\n") + 1]
    # Not in the middle of a UTF-8 character, whose later bytes are 10xxxxxx.
    ends = range(len(page), len(page) - 4, -1)
    return page[: next((end for end in ends if patch[offset + end] >> 6 != 0b10), len(page))]
