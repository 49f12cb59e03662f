"""Locks between processes and between threads. One dies with whatever holds it."""

import fcntl
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def hold(file: Path) -> Iterator[None]:
    with file.open("a") as stream:
        fcntl.flock(stream, fcntl.LOCK_EX)
        yield


@contextmanager
def try_hold(file: Path) -> Iterator[int | None]:
    """The lock's descriptor, or None. A child that inherits it holds the lock from then on."""
    with file.open("a") as stream:
        try:
            fcntl.flock(stream, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            descriptor = None
        else:
            descriptor = stream.fileno()
        yield descriptor


def is_held(file: Path) -> bool:
    """Makes no file, and two that ask at once do not see each other."""
    try:
        with file.open("rb") as stream:
            fcntl.flock(stream, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except FileNotFoundError:
        return False
    except BlockingIOError:
        return True
    return False
