"""The process's log, which is a file."""

import os
import time
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from hitch_cli.native.process import Process


def tail(process: Process, count: int) -> list[str]:
    return last(process.folder.log, count)


def last(file: Path, count: int) -> list[str]:
    with suppress(FileNotFoundError), file.open("rb") as log:
        return [_text(line) for line in deque(log, count)]
    return []


def follow(process: Process) -> Iterator[str]:
    """New lines, until hitch stops. A process that replaces this one writes to the same file."""
    with suppress(FileNotFoundError), process.folder.log.open("rb") as log:
        log.seek(0, os.SEEK_END)
        while _is_running(process):
            if os.fstat(log.fileno()).st_size < log.tell():
                log.seek(0)
            yield from map(_text, log.readlines())
            time.sleep(0.2)


def _is_running(process: Process) -> bool:
    # Under the lock, so that the gap in another command's restart does not look like a stop.
    with process.instance.lock(quiet=True):
        return process.is_running()


def _text(line: bytes) -> str:
    return line.decode(errors="replace").rstrip("\n")
