"""The second step: the matching lines of files that `WorkspacePath` has opened.

rg is given descriptors, not names, so no text comes from a file that policy has not passed.
"""

import codecs
import io
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from itertools import groupby
from typing import NamedTuple

from hitch import replies
from hitch.errors import HitchError
from hitch.values import Omissible, Value
from hitch.workspace.paths import WorkspacePath
from hitch.workspace.search.ripgrep import Query, Ripgrep
from hitch.workspace.text import START_BYTES, is_binary

LINE_CHARS = 500
# Of a longer line, this much is shown ahead of the match.
LEAD_BYTES = 150
PIECE_BYTES = 1 << 16
PATH_CHARS = 5000

_FORMAT = ("--text", "--threads=1", "--with-filename", "--line-number", "--column", "--null")
# A match has a column. A line of context has a dash instead.
_HEADING = re.compile(rb"/dev/fd/(\d+)\0(\d+)(?:-|:(\d+):)")


class Hit(Value):
    path: str
    line: int
    text: str
    # Of a line that was cut: the `start_column` at which read_file finds `text`.
    column: Omissible[int] = None
    before: Omissible[list[str]] = None
    after: Omissible[list[str]] = None


class _Line(NamedTuple):
    descriptor: int
    number: int
    is_match: bool
    text: str
    column: int | None


def hits(
    query: Query, paths: Sequence[WorkspacePath], context: int, limit: int, deadline: float
) -> Iterator[Hit]:
    with ExitStack() as stack:
        files = dict(_opened(paths, stack))
        if not files:
            return
        options = [*_FORMAT, f"--max-count={limit}", f"--context={context}"]
        arguments = [*options, *(f"/dev/fd/{descriptor}" for descriptor in files)]
        rg = stack.enter_context(Ripgrep(query, arguments, deadline, descriptors=list(files)))
        for descriptor, lines in groupby(_lines(io.BufferedReader(rg)), lambda x: x.descriptor):
            name = replies.head(str(files[descriptor]), PATH_CHARS)
            yield from _with_context(name, {line.number: line for line in lines}, context)


def _opened(
    paths: Sequence[WorkspacePath], stack: ExitStack
) -> Iterator[tuple[int, WorkspacePath]]:
    for path in paths:
        with suppress(HitchError):  # It has gone, or is no longer a file.
            descriptor = stack.enter_context(path.open()).fileno()
            if not is_binary(os.pread(descriptor, START_BYTES, 0)):
                yield descriptor, path


def _with_context(path: str, lines: dict[int, _Line], context: int) -> Iterator[Hit]:
    def texts(first: int) -> list[str] | None:
        return [lines[n].text for n in range(first, first + context) if n in lines] or None

    for number, line in lines.items():
        if line.is_match:
            before, after = texts(number - context), texts(number + 1)
            yield Hit(
                path=path,
                line=number,
                text=line.text,
                column=line.column,
                before=before,
                after=after,
            )


def _lines(output: io.BufferedReader) -> Iterator[_Line]:
    while piece := output.readline(PIECE_BYTES):
        if heading := _HEADING.match(piece):  # Otherwise it is the rule between two groups.
            text, column = _excerpt(output, piece[heading.end() :], int(heading[3] or 1) - 1)
            yield _Line(int(heading[1]), int(heading[2]), bool(heading[3]), text, column)


def _excerpt(output: io.BufferedReader, piece: bytes, match_at: int) -> tuple[str, int | None]:
    """The line that begins with `piece`; or its part around the match, and that part's column."""
    if piece.endswith(b"\n") and len(whole := _text(piece)) <= LINE_CHARS:
        return whole, None
    decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
    to_skip, column, kept = max(match_at - LEAD_BYTES, 0), 1, ""
    while piece:
        column += len(decoder.decode(piece[:to_skip]))
        kept = (kept + decoder.decode(piece[to_skip:]))[:LINE_CHARS]
        to_skip = max(to_skip - len(piece), 0)
        piece = b"" if piece.endswith(b"\n") else output.readline(PIECE_BYTES)
    return kept.rstrip("\r\n"), column


def _text(line: bytes) -> str:
    return line.decode(errors="replace").rstrip("\r\n")
