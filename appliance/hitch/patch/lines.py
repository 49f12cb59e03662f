"""Finds lines in a text that may be too large to split. Only LF ends a line; numbers start at 0."""

import re
from bisect import bisect_left
from collections.abc import Iterator
from itertools import accumulate

_LINE = re.compile(r"[^\n]*\n|[^\n]+")
_BLOCK = 4096


def split_lines(text: str, start: int = 0) -> Iterator[str]:
    """Yields each line from the offset `start`, with its ending."""
    return (line[0] for line in _LINE.finditer(text, start))


def line_ending(line: str) -> str:
    return next(end for end in ("\r\n", "\n", "") if line.endswith(end))


def to_readable(text: str) -> str:
    """Replaces invalid bytes with U+FFFD, as read_file does."""
    return (
        text if text.isascii() else text.encode(errors="surrogateescape").decode(errors="replace")
    )


def to_plain(text: str) -> str:
    """Returns the same lines as a model would write them: readable, and with LF endings."""
    return to_readable(text).replace("\r\n", "\n")


class IndexedText:
    """A text with an index between offsets and line numbers."""

    def __init__(self, text: str) -> None:
        self.text = text
        blocks = (text.count("\n", at, at + _BLOCK) for at in range(0, len(text), _BLOCK))
        self._newlines_before = list(accumulate(blocks, initial=0))
        self.newline_count = self._newlines_before[-1]

    def number_at(self, offset: int) -> int:
        block = offset // _BLOCK
        return self._newlines_before[block] + self.text.count("\n", block * _BLOCK, offset)

    def start_of(self, number: int) -> int:
        """Returns the offset of a line, or the end of the text for a line beyond it."""
        if number <= 0:
            return 0
        if number > self.newline_count:
            return len(self.text)
        block = bisect_left(self._newlines_before, number) - 1
        offset = block * _BLOCK
        for _ in range(number - self._newlines_before[block]):
            offset = self.text.index("\n", offset) + 1
        return offset

    def between(self, first: int, stop: int) -> str:
        return self.text[self.start_of(first) : self.start_of(stop)]

    def find(self, wanted: str, start: int = 0, stop: int | None = None) -> Iterator[int]:
        """Yields the offset of each occurrence, overlapping ones too."""
        while (start := self.text.find(wanted, start, stop)) >= 0:
            yield start
            start += 1
