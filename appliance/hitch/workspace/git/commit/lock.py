"""`index.lock`, by which git's processes take turns. Ours is marked, to be known after a crash."""

import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from hitch.errors import Code, HitchError

# An editor's `git status` holds the lock for a moment, and often.
WAIT_SECONDS = 3.0

# Whoever holds the lock may keep two versions of the index beside it.
NEW_INDEX, OLD_INDEX = "index.hitch-new", "index.hitch-old"

_NAME = "index.lock"
_MARK = b"hitch is committing. If it is not running, this file can be removed.\n"


@contextmanager
def index_locked(git_dir: Path) -> Iterator[None]:
    with _created(git_dir / _NAME) as lock:
        try:
            # The kernel lets go of this when the process dies, which tells a stale lock from ours.
            fcntl.flock(lock, fcntl.LOCK_EX)
            lock.write(_MARK)
            yield
        finally:
            _remove(git_dir / _NAME, lock)


def clear_stale_lock(git_dir: Path) -> None:
    """Only one that a dead hitch left. Git's own is never touched, however old."""
    path = git_dir / _NAME
    if path.is_file():
        with suppress(OSError), path.open("rb") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if lock.read(len(_MARK) + 1) == _MARK:
                _remove(path, lock)


def _created(path: Path) -> BinaryIO:
    deadline = time.monotonic() + WAIT_SECONDS
    while True:
        with suppress(FileExistsError):
            return path.open("xb", buffering=0)
        if time.monotonic() > deadline:
            raise HitchError(
                Code.BUSY,
                "Another git process holds the index. Nothing was committed.",
                f"Try again. If no git is running, the owner has to remove .git/{_NAME}.",
            )
        time.sleep(0.02)


def _remove(path: Path, lock: BinaryIO) -> None:
    """Unless someone has removed it already, and the one there now is another's."""
    with suppress(FileNotFoundError):
        if os.path.samestat(os.fstat(lock.fileno()), path.lstat()):
            for name in (NEW_INDEX, OLD_INDEX):
                path.with_name(name).unlink(missing_ok=True)
            path.unlink()
