"""Limits the use of the disk by watching it, since volumes have no quota."""

import errno
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

from hitch.launcher.containers.spec import MB

# With less free space than this, any command that may be filling the disk is stopped.
RESERVE_BYTES = 64 * MB


class DiskWatch:
    def __init__(self, folder: Path, limit_mb: int, bytes_before: Callable[[], int]) -> None:
        """`bytes_before` gives what the folder held at the start. It is seldom called."""
        self._folder = folder
        self._limit = limit_mb * MB
        self._bytes_before = bytes_before
        self._free_at_start = shutil.disk_usage(folder).free
        self._next_count = 0.0

    def is_exceeded(self) -> bool:
        free = shutil.disk_usage(self._folder).free
        lost = self._free_at_start - free
        if free < RESERVE_BYTES and lost > MB:
            return True
        # Free space is cheap to ask for, but others use it too. So it only says when to count.
        return lost > self._limit and time.monotonic() >= self._next_count and self._count()

    def _count(self) -> bool:
        started = time.monotonic()
        size = size_of(self._folder)
        self._next_count = time.monotonic() + 4 * (time.monotonic() - started)
        return size - self._bytes_before() > self._limit


def require_room(folder: int, size: int) -> None:
    """Raises unless the disk of an open folder can take `size` more bytes, and keep its reserve."""
    disk = os.fstatvfs(folder)
    if disk.f_bavail * disk.f_frsize - size < RESERVE_BYTES:
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def size_of(folder: Path, skips_unreadable: bool = False) -> int:
    """Returns a tree's bytes on disk. By default, an unreadable part counts as over any limit."""
    du = subprocess.run(["du", "-sk", folder], capture_output=True, env={"PATH": "/usr/bin:/bin"})
    if b"Permission denied" in du.stderr and not skips_unreadable:
        return sys.maxsize
    return int(du.stdout.partition(b"\t")[0] or 0) * 1024
