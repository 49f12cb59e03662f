"""Locks between processes and between threads. One dies with whatever holds it."""

import fcntl
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def held(file: Path) -> Iterator[None]:
    with file.open("a") as stream:
        fcntl.flock(stream, fcntl.LOCK_EX)
        yield


@contextmanager
def if_free(file: Path) -> Iterator[int | None]:
    """The lock's descriptor, or None. A child that inherits it holds the lock from then on."""
    with file.open("a") as stream:
        try:
            fcntl.flock(stream, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            descriptor = None
        else:
            descriptor = stream.fileno()
        yield descriptor
