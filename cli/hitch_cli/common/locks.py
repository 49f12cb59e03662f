"""File locks between processes and between threads. A lock is released when its holder dies."""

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
    """Yields the lock's descriptor, or None if it is taken.

    A child that inherits the descriptor holds the lock from then on.
    """
    with file.open("a") as stream:
        try:
            fcntl.flock(stream, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            descriptor = None
        else:
            descriptor = stream.fileno()
        yield descriptor


def is_held(file: Path) -> bool:
    """Returns whether the lock is taken.

    It creates no file, and two callers do not see each other.
    """
    try:
        with file.open("rb") as stream:
            fcntl.flock(stream, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except FileNotFoundError:
        return False
    except BlockingIOError:
        return True
    return False
