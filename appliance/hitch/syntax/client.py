"""Asks the parsing process about a file's content, and caches each answer by that content.

No method fails. A file that is too large, too slow or not understood gives None, and the tool then
replies without structure.
"""

import atexit
import fcntl
import hashlib
import os
import select
import subprocess
import sys
import threading
import time
from bisect import bisect_right
from collections import OrderedDict
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from operator import attrgetter
from typing import Any, NamedTuple

from pydantic import TypeAdapter, ValidationError

from hitch.common.filetypes import named_encoding
from hitch.syntax.languages import needs_tree

MAX_SOURCE_BYTES = 1024 * 1024
MAX_NOTEBOOK_BYTES = 16 * 1024 * 1024
# A call starts no parse once it has spent this long on parsing.
CALL_SECONDS = 1
# One parse by the clock, with any wait for the process. The process limits its processor time.
WAIT_SECONDS = 3
# The same for a process of low priority, which a busy machine keeps waiting.
BACKGROUND_WAIT_SECONDS = 30
_BACKGROUND_NICENESS = 10
MAX_ANSWER_BYTES = 4 * 1024 * 1024
# Counted as JSON.
CACHE_BYTES = 16 * 1024 * 1024
_ENTRY_BYTES = 200

_COMMAND = (sys.executable, "-I", "-m", "hitch.syntax.worker")
_NOTHING = b"null"


class Symbol(NamedTuple):
    # With the names around it, as in `Client.send`.
    name: str
    first_line: int
    last_line: int
    # The index of the enclosing symbol, or -1.
    parent: int
    # Where its own name stands, with columns in bytes from 0. All 0 for Rust's `impl`.
    name_line: int
    name_start: int
    name_end: int
    # A variable on one line is a definition, but it encloses nothing.
    is_short_variable: bool


_ANSWERS: dict[str, Any] = {
    "symbols": list[Symbol],
    "summary": tuple[list[str], str],
    "errors": list[tuple[int, str]],
    "cells": str,
}


class SourceParser:
    """Parses the files of one call, within that call's time."""

    def __init__(
        self, seconds: float | None = None, process: "ParserProcess | None" = None
    ) -> None:
        self._seconds = CALL_SECONDS if seconds is None else seconds
        self._process = process or _PROCESS
        # How much of the cache its answers take.
        self.answer_bytes = 0

    def find_symbols(self, language: str, source: bytes) -> Sequence[Symbol] | None:
        found: list[Symbol] | None = self._ask("symbols", language, source)
        return found

    def summarize(self, language: str, source: bytes) -> tuple[list[str], str] | None:
        """Returns the names defined at the top level, and the file's words joined by spaces."""
        found: tuple[list[str], str] | None = self._ask("summary", language, source)
        return found

    def find_new_errors(
        self, language: str, before: bytes, after: bytes
    ) -> Sequence[tuple[int, str]] | None:
        """Returns the line and message of each syntax error that only `after` has."""
        limit = MAX_NOTEBOOK_BYTES if language == "json" else MAX_SOURCE_BYTES
        found: list[tuple[int, str]] | None = self._ask(
            "errors", language, before, after, limit=limit
        )
        return found

    def keep_tree(self, language: str, source: bytes) -> None:
        """Has the process keep this file's tree, so that a patch parses only what it changes."""
        if needs_tree(language, source):
            self._process.exchange("tree", language, source)

    def render_notebook(self, source: bytes) -> str | None:
        found: str | None = self._ask("cells", "json", source, limit=MAX_NOTEBOOK_BYTES)
        return found

    def _ask(self, task: str, language: str, *texts: bytes, limit: int = MAX_SOURCE_BYTES) -> Any:
        if max(map(len, texts)) > limit:
            return None
        key = (task, language, *(hashlib.sha256(text).digest() for text in texts))
        if entry := _CACHE.get(key):
            self.answer_bytes += entry[1]
            return entry[0]
        if self._seconds <= 0:
            return None
        started = time.monotonic()
        untrusted = self._process.exchange(task, language, *texts)
        self._seconds -= time.monotonic() - started
        if untrusted is None:
            return None
        try:
            answer = _make_validator(task).validate_json(untrusted)
        except ValidationError:
            answer = None
        _CACHE.put(key, answer, size := len(untrusted) + _ENTRY_BYTES)
        self.answer_bytes += size
        return answer


def to_utf8(data: bytes, codec: str | None = None) -> bytes:
    """Returns a file's text as the parsers take it: in UTF-8, with no byte order mark."""
    encoding = named_encoding(data, codec)
    data = data[len(encoding.bom) :]
    if encoding.codec == "utf-8":
        return data
    return data.decode(encoding.codec, errors="replace").encode(errors="replace")


def find_enclosing(symbols: Sequence[Symbol], line: int) -> Symbol | None:
    """Returns the innermost symbol that has this line."""
    index = bisect_right(symbols, line, key=_FIRST_LINE) - 1
    while index >= 0 and (symbols[index].last_line < line or symbols[index].is_short_variable):
        index = min(symbols[index].parent, index - 1)
    return symbols[index] if index >= 0 else None


_FIRST_LINE = attrgetter("first_line")


@cache
def _make_validator(task: str) -> TypeAdapter[Any]:
    return TypeAdapter(_ANSWERS[task] | None)


class _AnswerCache:
    """Drops the least recently used answers when they exceed `CACHE_BYTES`."""

    def __init__(self) -> None:
        self._entries: OrderedDict[object, tuple[Any, int]] = OrderedDict()
        self._size = 0
        self._lock = threading.Lock()

    def get(self, key: object) -> tuple[Any, int] | None:
        with self._lock:
            if entry := self._entries.get(key):
                self._entries.move_to_end(key)
            return entry

    def put(self, key: object, answer: Any, size: int) -> None:
        with self._lock:
            self._size += size - self._entries.pop(key, (None, 0))[1]
            self._entries[key] = answer, size
            while self._size > CACHE_BYTES:
                self._size -= self._entries.popitem(last=False)[1][1]


class ParserProcess:
    """Starts the worker at the first request, and again after a file has ended it."""

    def __init__(self, is_background: bool = False) -> None:
        self._is_background = is_background
        self._process: subprocess.Popen[bytes] | None = None
        self._lock = threading.Lock()

    def exchange(self, task: str, language: str, *texts: bytes) -> bytes | None:
        """Returns the answer, or None if the failure may not be this file's fault."""
        heading = " ".join((task, language, *(str(len(text)) for text in texts)))
        request = b"".join((heading.encode(), b"\n", *texts))
        seconds = BACKGROUND_WAIT_SECONDS if self._is_background else WAIT_SECONDS
        deadline = time.monotonic() + seconds
        if not self._lock.acquire(timeout=CALL_SECONDS):
            return None
        try:
            return self._transfer(self._start(), memoryview(request), deadline)
        except OSError:
            self.close()
            return None
        finally:
            self._lock.release()

    def close(self) -> None:
        process, self._process = self._process, None
        if process:
            with process:
                process.kill()

    def _start(self) -> subprocess.Popen[bytes]:
        if self._process is None or self._process.poll() is not None:
            self.close()
            pipe, null = subprocess.PIPE, subprocess.DEVNULL
            self._process = subprocess.Popen(
                _COMMAND, bufsize=0, stdin=pipe, stdout=pipe, stderr=null, cwd="/", env={}
            )
            if self._is_background:
                with suppress(OSError):  # The bridge's own priority may be lower still.
                    os.setpriority(os.PRIO_PROCESS, self._process.pid, _BACKGROUND_NICENESS)
            # Each refill of the pipe waits for both processes to be scheduled.
            if sys.platform == "linux" and self._process.stdin:
                with suppress(OSError):
                    fcntl.fcntl(self._process.stdin, fcntl.F_SETPIPE_SZ, MAX_SOURCE_BYTES)
        return self._process

    def _transfer(
        self, process: subprocess.Popen[bytes], request: memoryview, deadline: float
    ) -> bytes:
        assert process.stdin
        assert process.stdout
        sink, source = process.stdin.fileno(), process.stdout.fileno()
        os.set_blocking(sink, False)
        while request:
            _wait_for(sink, select.POLLOUT, deadline)
            request = request[os.write(sink, request) :]
        answer = bytearray()
        while not answer.endswith(b"\n"):
            _wait_for(source, select.POLLIN, deadline)
            answer += (piece := os.read(source, 1 << 16))
            if not piece or len(answer) > MAX_ANSWER_BYTES:
                self.close()
                return _NOTHING
        return bytes(answer)


def _wait_for(descriptor: int, event: int, deadline: float) -> None:
    poll = select.poll()
    poll.register(descriptor, event)
    if not poll.poll(max(deadline - time.monotonic(), 0) * 1000):
        raise TimeoutError


_CACHE = _AnswerCache()
_PROCESS = ParserProcess()
atexit.register(_PROCESS.close)
