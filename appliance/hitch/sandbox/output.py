"""A command's output, in bounded memory."""

import threading
import time
from dataclasses import dataclass

from hitch import replies
from hitch.sandbox.transcript import Source, Transcript

_KEPT_BYTES = 32 * 1024


@dataclass(frozen=True)
class Excerpt:
    text: str
    dropped_bytes: int


class Stream:
    """Keeps the start and the end, where the first error and the summary are."""

    def __init__(self) -> None:
        self.size = 0
        self._head = b""
        self._tail = b""

    def add(self, data: bytes) -> None:
        self.size += len(data)
        self._head += data[: _KEPT_BYTES - len(self._head)]
        self._tail = (self._tail + data[-_KEPT_BYTES:])[-_KEPT_BYTES:]

    def excerpt(self, budget: int) -> Excerpt:
        start, end = (part.decode(errors="replace") for part in (self._head, self._tail))
        if self.size <= _KEPT_BYTES and replies.cost(start) <= budget:
            return Excerpt(start, 0)
        start, end = replies.head(start, budget // 3), replies.tail(end, budget * 2 // 3 - 60)
        dropped = max(self.size - len(start.encode()) - len(end.encode()), 1)
        return Excerpt(f"{start}\n[... {dropped} bytes left out ...]\n{end}", dropped)


class Output:
    """Whoever reads it while the command runs holds `lock`."""

    def __init__(self, transcript: Transcript | None = None) -> None:
        self.lock = threading.Lock()
        self.stdout = Stream()
        self.stderr = Stream()
        self.transcript = transcript or Transcript()
        self.written_at = 0.0

    def add(self, source: Source, data: bytes) -> None:
        with self.lock:
            (self.stdout if source is Source.STDOUT else self.stderr).add(data)
            self.transcript.add(source, data)
            self.written_at = time.monotonic()

    def close(self) -> None:
        with self.lock:
            self.transcript.close()

    def excerpts(self, budget: int) -> tuple[Excerpt, Excerpt]:
        """Each stream has half of the budget, and whatever the other does not need."""
        stdout = self.stdout.excerpt(budget - replies.cost(self.stderr.excerpt(budget // 2).text))
        return stdout, self.stderr.excerpt(budget - replies.cost(stdout.text))
