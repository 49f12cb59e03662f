"""Going through a trail by pages, or through an exported file."""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from hitch.audit.pages import MAX_PAGE, Page, Selection
from hitch.audit.store import parsed
from hitch.errors import Code, HitchError
from hitch_cli.owner import Owner

# Far more than a record can take.
MAX_LINE_CHARS = 1 << 20

Pages = Callable[[Selection], Page]
Record = dict[str, Any]


def served(owner: Owner, asked: Selection, wait: int = 0) -> Page:
    query = urlencode(asked.model_dump(exclude_none=True) | {"wait": wait})
    return Page.model_validate(owner.call("GET", f"audit?{query}"))


def latest(pages: Pages, asked: Selection, count: int) -> tuple[list[Record], int]:
    """The oldest first, and the sequence number from which to follow."""
    page = pages(asked.model_copy(update={"limit": min(count, MAX_PAGE)}))
    found, end = page.records, page.after
    while page.more and (left := count - len(found)):
        page = pages(asked.model_copy(update={"limit": min(left, MAX_PAGE), "before": page.before}))
        found = page.records + found
    return found, end


def onward(
    pages: Pages, asked: Selection, after: int = 0, endless: bool = False
) -> Iterator[Record]:
    while True:
        page = pages(asked.model_copy(update={"limit": MAX_PAGE, "after": after}))
        yield from page.records
        if not (page.more or endless):
            return
        after = page.after


def exported(file: Path) -> Iterator[Record]:
    hint = "Give a file that `hitch audit --ndjson` wrote."
    is_empty = True
    try:
        with file.open(encoding="utf-8-sig") as stream:
            for line in filter(str.strip, iter(partial(stream.readline, MAX_LINE_CHARS), "")):
                is_empty = False
                yield parsed(line.strip().encode())
    except UnicodeDecodeError as error:
        raise HitchError(Code.INVALID_ARGUMENTS, f"{file} is not UTF-8.", hint) from error
    if is_empty:
        raise HitchError(Code.INVALID_ARGUMENTS, f"{file} is empty.", hint)
