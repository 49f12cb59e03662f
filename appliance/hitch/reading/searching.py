"""Searches files in two steps, so that no text comes from a file that policy has not passed.

First, `find_candidates` names the files that may match. Those names are untrusted.

Second, each candidate is checked and opened as a `WorkspacePath`. Another rg searches the open
descriptors, and is given no names. The two start side by side.
"""

import codecs
import io
import os
import re
import time
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass
from itertools import groupby
from operator import attrgetter, itemgetter
from typing import Any, Literal, NamedTuple, NotRequired, TypedDict

from hitch.common import replies
from hitch.common.errors import HitchError
from hitch.common.filetypes import START_BYTES, is_binary
from hitch.common.values import Omissible, Value
from hitch.reading.files import expect_text
from hitch.reading.listing import Glob, NoiseFilter
from hitch.reading.ripgrep import DescriptorSearch, SearchQuery, SearchUnfinished
from hitch.reading.search_candidates import MAX_BATCH, find_candidates
from hitch.syntax.client import MAX_SOURCE_BYTES, SourceParser, Symbol, find_enclosing, to_utf8
from hitch.syntax.languages import find_language
from hitch.workspace.paths import WorkspacePath
from hitch.workspace.root import FileKind

LINE_CHARS = 500
# How much of a longer line is shown before the match.
LEAD_BYTES = 150
PIECE_BYTES = 1 << 16
PATH_CHARS = 5000

_FORMAT = ("--text", "--with-filename", "--line-number", "--column", "--null")
# A match has a column. A line of context has a dash instead.
_HEADING = re.compile(rb"/(?:dev|proc/\d+)/fd/(\d+)\0(\d+)(?:-|:(\d+):)")

# The matching lines of one file among which definitions are sought.
MAX_DEFINITION_LINES = 20_000

MAX_SECONDS = 20
# Extra time to search the candidates that the walk had found when its time ran out.
GRACE_SECONDS = 3

_DEFINITIONS_NOTE = "Definitions are known in Python, JS, TS, Go, Rust, Java, C and C++."


class SearchHit(TypedDict):
    """One matching line. It is a dict, since 200 models take a millisecond to build and dump."""

    path: str
    line: int
    text: str
    # The innermost definition around the line.
    symbol: NotRequired[str]
    # For a line that was cut: the `start_column` at which read_file finds `text`.
    column: NotRequired[int]
    before: NotRequired[list[str]]
    after: NotRequired[list[str]]


_EMPTY_HIT_CHARS = len('{"path":,"line":,"text":}')
_SYMBOL_CHARS = len(',"symbol":')


@dataclass(frozen=True)
class SearchOptions:
    context: int
    limit: int
    definitions: bool = False
    files_only: bool = False


class SearchResult(Value):
    # Each is a `SearchHit`, or only its path. Before Python 3.12, pydantic takes no `TypedDict`.
    matches: list[Any]
    match_count: int
    truncated: bool
    engine: Literal["ripgrep"] = "ripgrep"
    note: Omissible[str] = None


class _OutputLine(NamedTuple):
    descriptor: int
    number: int
    # The byte at which the first match starts, from 1. It is 0 for a line of context.
    match_column: int
    text: str
    column: int | None


def search(
    query: SearchQuery, noise: NoiseFilter, glob: Glob | None, options: SearchOptions
) -> SearchResult:
    """Searches `noise.start`, which is a folder or a file."""
    found: list[SearchHit] = []
    builder = _HitBuilder(query, options)
    try:
        with closing(_all_hits(query, noise, glob, builder)) as stream:
            is_whole = _collect(stream, found, options.limit)
        note = None if is_whole else "There are more. Narrow the query, path or glob."
    except SearchUnfinished as reason:
        note = f"The search {reason}, so there may be more. Narrow it with path."
    found.sort(key=itemgetter("path", "line"))
    if builder.unparsed and not note:
        note = f"Too large or slow to parse: {builder.unparsed} files. Search without definitions."
    truncated = note is not None
    if not found and not truncated and not noise.is_kept:
        note = "Ignored files were left out. To search them, set include_ignored."
    if not found and not truncated and options.definitions:
        note = f"{_DEFINITIONS_NOTE} {note or ''}".strip()
    matches = [{"path": hit["path"]} for hit in found] if options.files_only else found
    return SearchResult(matches=matches, match_count=len(found), truncated=truncated, note=note)


def _collect(stream: Iterable[SearchHit], found: list[SearchHit], limit: int) -> bool:
    """Adds to `found` what fits in a reply, and returns whether that was all."""
    budget = replies.CONTENT_CHARS
    for hit in stream:
        if not found and _measure_hit(hit) >= budget:
            hit.pop("before", None)
            hit.pop("after", None)
        budget -= _measure_hit(hit) + 1
        if len(found) == limit or budget < 0:
            return False
        found.append(hit)
    return True


def _measure_hit(hit: SearchHit) -> int:
    """Returns the number of characters that `hit` takes in a reply."""
    if len(hit) > len(SearchHit.__required_keys__) + ("symbol" in hit):
        return len(replies.compact(hit))
    texts = replies.cost(hit["path"]) + replies.cost(hit["text"])
    if "symbol" in hit:
        texts += _SYMBOL_CHARS + replies.cost(hit["symbol"])
    return _EMPTY_HIT_CHARS + texts + len(str(hit["line"]))


def _all_hits(
    query: SearchQuery, noise: NoiseFilter, glob: Glob | None, builder: "_HitBuilder"
) -> Generator[SearchHit, None, None]:
    start, deadline = noise.start, time.monotonic() + MAX_SECONDS
    options, limit = builder.rg_options, builder.options.limit + 1
    if start.kind is not FileKind.DIR:
        with start.open() as stream:
            expect_text(start, stream.read(START_BYTES))
        with closing(DescriptorSearch(query, options, deadline, 1)) as only:
            yield from _find_hits(only, [start], builder)
        return
    searched: set[WorkspacePath] = set()
    with closing(find_candidates(query, noise, limit, deadline)) as batches, ExitStack() as stack:
        rg = None
        for untrusted in batches:
            # The first batch is empty and comes at once, so this rg starts beside the walk.
            if rg is None and (untrusted or not searched):
                rg = DescriptorSearch(query, options, deadline + GRACE_SECONDS, MAX_BATCH)
                stack.callback(rg.close)
            wanted = [name for name in untrusted if not glob or glob.includes(start.prefix + name)]
            if builder.options.definitions:
                wanted = list(filter(find_language, wanted))
            fresh = noise.without(
                [p for p in _check_candidates(start, wanted) if p not in searched]
            )
            if rg and fresh:
                searched.update(fresh)
                yield from _find_hits(rg, fresh, builder)
                stack.close()
                rg = None


def _check_candidates(start: WorkspacePath, untrusted: Iterable[str]) -> Iterator[WorkspacePath]:
    """Yields the permitted files. A refusal is silent, since it would say that a secret matched."""
    folders: dict[tuple[WorkspacePath, str], WorkspacePath] = {}
    for path in untrusted:
        *above, file = path.split("/")
        folder = start
        with suppress(HitchError):
            for name in above:
                if (folder, name) not in folders:
                    folders[folder, name] = folder.child(name, as_dir=True)
                folder = folders[folder, name]
            yield folder.child(file).expect(FileKind.FILE)


class _HitBuilder:
    """Turns the lines that rg found in a file into hits, each with the definition around it."""

    def __init__(self, query: SearchQuery, options: SearchOptions) -> None:
        self.options = options
        # The files whose definitions were asked for, but are not known.
        self.unparsed = 0
        self._query = query
        self._context = 0 if options.files_only else options.context
        self._parser = SourceParser(MAX_SECONDS if options.definitions else None)

    @property
    def rg_options(self) -> list[str]:
        most = 1 if self.options.files_only else self.options.limit + 1
        # A definition may come after any number of uses.
        most = MAX_DEFINITION_LINES if self.options.definitions else most
        return [*_FORMAT, f"--max-count={most}", f"--context={self._context}"]

    def list_hits(
        self, path: WorkspacePath, descriptor: int, lines: dict[int, _OutputLine]
    ) -> Iterator[SearchHit]:
        name, options = replies.head(str(path), PATH_CHARS), self.options
        needs_symbols = options.definitions or not options.files_only
        symbols = self._read_symbols(path, descriptor) if needs_symbols else ()
        found: dict[int, Symbol | None]
        if options.definitions:
            self.unparsed += bool(symbols) and len(lines) >= MAX_DEFINITION_LINES
            found = {s.name_line: s for s in symbols if self._is_named(s, lines.get(s.name_line))}
        else:
            found = {n: find_enclosing(symbols, n) for n in lines if lines[n].match_column}
        if options.files_only and found:
            yield {"path": name, "line": 0, "text": ""}
            return
        for number, symbol in found.items():
            yield _make_hit(name, number, symbol, lines, self._context)

    def _read_symbols(self, path: WorkspacePath, descriptor: int) -> Sequence[Symbol]:
        """Reads the file that rg has searched, whatever is at its path by now."""
        language, symbols = find_language(path.name), None
        if not language:
            return ()
        if (size := os.fstat(descriptor).st_size) <= MAX_SOURCE_BYTES:
            symbols = self._parser.find_symbols(language, to_utf8(os.pread(descriptor, size, 0)))
        self.unparsed += symbols is None and self.options.definitions
        return symbols or ()

    def _is_named(self, symbol: Symbol, line: _OutputLine | None) -> bool:
        """Returns whether the match is in the symbol's name, and not elsewhere on its line."""
        if not line or not 0 < line.match_column <= symbol.name_end:
            return False
        if self._query.is_regex:
            return True  # rg says only where the first match starts.
        query, text = self._query.text.encode(), line.text.encode()
        if line.match_column + len(query) - 1 > symbol.name_start:
            return True
        name = text[symbol.name_start : symbol.name_end]
        return not line.column and query in (name.lower() if query.islower() else name)


def _find_hits(
    rg: DescriptorSearch, paths: Sequence[WorkspacePath], builder: _HitBuilder
) -> Iterator[SearchHit]:
    with ExitStack() as stack:
        opened = dict(_open_text_files(paths, stack))
        numbers, output = rg.run(list(opened))
    files = dict(zip(numbers, opened.values(), strict=True))
    for number, lines in groupby(_parse_lines(output), attrgetter("descriptor")):
        yield from builder.list_hits(files[number], number, {line.number: line for line in lines})


def _open_text_files(
    paths: Sequence[WorkspacePath], stack: ExitStack
) -> Iterator[tuple[int, WorkspacePath]]:
    for path in paths:
        with suppress(HitchError):  # It has gone, or is no longer a file.
            descriptor = stack.enter_context(path.open()).fileno()
            if not is_binary(os.pread(descriptor, START_BYTES, 0)):
                yield descriptor, path


def _make_hit(
    path: str, number: int, symbol: Symbol | None, lines: dict[int, _OutputLine], context: int
) -> SearchHit:
    def texts(first: int) -> list[str]:
        return [lines[n].text for n in range(first, first + context) if n in lines]

    line = lines[number]
    hit: SearchHit = {"path": path, "line": number, "text": line.text}
    if symbol:
        hit["symbol"] = symbol.name
    if line.column:
        hit["column"] = line.column
    if context and (before := texts(number - context)):
        hit["before"] = before
    if context and (after := texts(number + 1)):
        hit["after"] = after
    return hit


def _parse_lines(output: io.BufferedReader) -> Iterator[_OutputLine]:
    while piece := output.readline(PIECE_BYTES):
        if heading := _HEADING.match(piece):  # Otherwise it is the rule between two groups.
            descriptor, number, match_column = heading.groups()
            piece = piece[heading.end() :]
            text, column = piece.decode(errors="replace").rstrip("\r\n"), None
            if len(text) > LINE_CHARS or not piece.endswith(b"\n"):
                text, column = _excerpt(output, piece, int(match_column or 1) - 1)
            yield _OutputLine(int(descriptor), int(number), int(match_column or 0), text, column)


def _excerpt(output: io.BufferedReader, piece: bytes, match_at: int) -> tuple[str, int]:
    """Returns the part around the match of the line that begins with `piece`, and its column."""
    decoder = codecs.getincrementaldecoder("utf-8")(errors="replace")
    to_skip, column, kept = max(match_at - LEAD_BYTES, 0), 1, ""
    while piece:
        column += len(decoder.decode(piece[:to_skip]))
        kept = (kept + decoder.decode(piece[to_skip:]))[:LINE_CHARS]
        to_skip = max(to_skip - len(piece), 0)
        piece = b"" if piece.endswith(b"\n") else output.readline(PIECE_BYTES)
    return kept.rstrip("\r\n"), column
