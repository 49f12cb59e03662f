"""Holds a command's output in bounded memory.

Each stream keeps a short excerpt for the reply. The transcript keeps more, with both streams in the
order that they came, so that one offset pages through them. Terminal escape sequences
are taken out first, so no size or offset counts them.
"""

import re
import threading
import time
import zlib
from dataclasses import dataclass
from enum import Enum
from typing import Self

from hitch.common import replies

# A transcript keeps this much of the start, and as much again of the end.
KEPT_BYTES = 2 * 1024 * 1024

_UNFINISHED_CHARACTER = re.compile(
    rb"(?:[\xc2-\xdf]|[\xe0-\xef][\x80-\xbf]?|[\xf0-\xf4][\x80-\xbf]{0,2})\Z"
)

# A control sequence such as a colour, a string such as a link or a title, or a short escape.
_MAX_ESCAPE_BYTES = 2052
_ESCAPE = re.compile(
    rb"\x1b(?:\[[0-?]{0,64}[ -/]{0,4}[@-~]|\][^\a\x1b\n]{0,2048}(?:\a|\x1b\\)|[ -/]{0,4}[0-Z^-~])"
)
_UNFINISHED_ESCAPE = re.compile(
    rb"\x1b(?:\[[0-?]{0,64}[ -/]{0,4}|\][^\a\x1b\n]{0,2048}\x1b?|[ -/]{0,4})\Z"
)

_EXCERPT_BYTES = 32 * 1024


class StreamName(Enum):
    STDOUT = b"1"
    STDERR = b"2"


class CommandOutput:
    """Whoever reads this while the command runs must hold `lock`."""

    def __init__(self, transcript: "OutputTranscript | None" = None) -> None:
        self.lock = threading.Lock()
        self.stdout = StreamBuffer()
        self.stderr = StreamBuffer()
        self.transcript = transcript or OutputTranscript()
        self.written_at = 0.0
        self._unfinished = dict.fromkeys(StreamName, b"")

    def add(self, source: StreamName, data: bytes) -> None:
        """Appends `data` without its escape sequences. Half of one waits for its other half."""
        with self.lock:
            data = self._unfinished[source] + data
            found = _UNFINISHED_ESCAPE.search(data[-_MAX_ESCAPE_BYTES:])
            self._unfinished[source] = found[0] if found else b""
            self._append(source, _ESCAPE.sub(b"", data.removesuffix(self._unfinished[source])))
            self.written_at = time.monotonic()

    def discard(self) -> None:
        """Forgets all that has been printed."""
        with self.lock:
            self.stdout, self.stderr = StreamBuffer(), StreamBuffer()
            self.transcript = OutputTranscript()
            self._unfinished = dict.fromkeys(StreamName, b"")

    def close(self) -> None:
        with self.lock:
            for source in StreamName:
                self._append(source, self._unfinished[source])
                self._unfinished[source] = b""
            self.transcript.close()

    def excerpts(self, budget: int) -> "tuple[OutputExcerpt, OutputExcerpt]":
        """Returns stdout and stderr. Each gets half of `budget`, and what the other leaves."""
        stdout = self.stdout.excerpt(budget - replies.cost(self.stderr.excerpt(budget // 2).text))
        return stdout, self.stderr.excerpt(budget - replies.cost(stdout.text))

    def _append(self, source: StreamName, data: bytes) -> None:
        (self.stdout if source is StreamName.STDOUT else self.stderr).add(data)
        self.transcript.add(source, data)


@dataclass(frozen=True)
class OutputExcerpt:
    text: str
    dropped_bytes: int


class StreamBuffer:
    """Keeps a stream's start and end, where the first error and the summary are."""

    def __init__(self) -> None:
        self.size = 0
        self._head = b""
        self._tail = b""

    def add(self, data: bytes) -> None:
        self.size += len(data)
        self._head += data[: _EXCERPT_BYTES - len(self._head)]
        self._tail = (self._tail + data[-_EXCERPT_BYTES:])[-_EXCERPT_BYTES:]

    def excerpt(self, budget: int) -> OutputExcerpt:
        start, end = (part.decode(errors="replace") for part in (self._head, self._tail))
        if self.size <= _EXCERPT_BYTES and replies.cost(start) <= budget:
            return OutputExcerpt(start, 0)
        start, end = replies.head(start, budget // 3), replies.tail(end, budget * 2 // 3 - 60)
        dropped = max(self.size - len(start.encode()) - len(end.encode()), 1)
        return OutputExcerpt(f"{start}\n[... {dropped} bytes left out ...]\n{end}", dropped)


@dataclass(frozen=True)
class TranscriptPage:
    stdout: str
    stderr: str
    # This is later than was asked for, if that part was not kept.
    start: int
    end: int


class OutputTranscript:
    """Offsets count every byte that was written, kept or not."""

    def __init__(self) -> None:
        self.size = 0
        # The start and the end, and for each of their bytes its source. A list of pieces would
        # be many times as large for a command that writes one byte at a time.
        self._text = (bytearray(), bytearray())
        self._sources = (bytearray(), bytearray())
        self._unfinished = dict.fromkeys(StreamName, b"")

    def add(self, source: StreamName, data: bytes) -> None:
        """Appends `data`. Half a character waits for its other half, so no page splits it."""
        data = self._unfinished[source] + data
        found = _UNFINISHED_CHARACTER.search(data[-3:])
        self._unfinished[source] = found[0] if found else b""
        self._append(source, data.removesuffix(self._unfinished[source]))

    def close(self) -> None:
        for source in StreamName:
            self._append(source, self._unfinished[source])
            self._unfinished[source] = b""

    def page(self, offset: int, budget: int) -> TranscriptPage:
        """Returns the output from `offset`. A page never spans the part that was dropped."""
        part = int(offset >= len(self._text[0]))
        base = self.size - len(self._text[1]) if part else 0
        start = min(max(offset, base), self.size) - base
        text, sources, length = self._text[part], self._sources[part], budget
        while True:
            end = _character_start(text, min(start + length, len(text)))
            stdout, stderr = (
                _select_stream(s, text[start:end], sources[start:end]) for s in StreamName
            )
            if (spent := replies.cost(stdout) + replies.cost(stderr)) <= budget:
                return TranscriptPage(stdout, stderr, base + start, base + end)
            length = (end - start) * budget // spent

    def end(self, length: int) -> bytes:
        """Returns the last `length` bytes of both streams together, up to `KEPT_BYTES`."""
        return b"".join(part[-length:] for part in self._text)[-length:]

    def kept(self) -> bytes:
        return b"".join(self._text)

    def packed_sources(self) -> bytes:
        return zlib.compress(b"".join(self._sources), 1)

    @classmethod
    def restored(cls, size: int, kept: bytes, packed_sources: bytes) -> Self:
        transcript = cls()
        transcript.size = size
        cut = _character_start(kept, min(len(kept), KEPT_BYTES)) if len(kept) == size else None
        transcript._text = _split(kept, cut)
        transcript._sources = _split(zlib.decompress(packed_sources), cut)
        return transcript

    def _append(self, source: StreamName, data: bytes) -> None:
        self.size += len(data)
        room = 0 if self._text[1] else KEPT_BYTES - len(self._text[0])
        cut = _character_start(data, min(room, len(data)))
        for (head, tail), new in ((self._text, data), (self._sources, source.value * len(data))):
            head += new[:cut]
            tail += new[cut:]
            del tail[:-KEPT_BYTES]


def _split(kept: bytes, cut: int | None) -> tuple[bytearray, bytearray]:
    """Splits at `cut`. With None, the middle was dropped, so the end has its full size."""
    cut = len(kept) - KEPT_BYTES if cut is None else cut
    return bytearray(kept[:cut]), bytearray(kept[cut:])


def _character_start(text: bytes | bytearray, position: int) -> int:
    """Returns `position`, or the start of the character that it falls in."""
    found = _UNFINISHED_CHARACTER.search(text[max(position - 3, 0) : position])
    return position - len(found[0]) if found and position < len(text) else position


def _select_stream(source: StreamName, text: bytearray, sources: bytearray) -> str:
    runs = re.finditer(source.value + b"+", sources)
    return b"".join(text[run.start() : run.end()] for run in runs).decode(errors="replace")
