"""Which files have changed, from the kernel, so that a search need not look at them all."""

import ctypes
import os
import struct
import sys
import weakref
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

# From <sys/inotify.h>: MODIFY, ATTRIB, MOVED_FROM, MOVED_TO, CREATE, DELETE, and both of SELF.
_CHANGES = 0x2 | 0x4 | 0x40 | 0x80 | 0x100 | 0x200 | 0x400 | 0x800
_IS_FOLDER = 0x4000_0000
_EVENT = struct.Struct("iIII")


class Watch:
    """Where there is no inotify, or the user's allowance is spent, it never claims to know."""

    def __init__(self) -> None:
        self._libc = ctypes.CDLL(None)
        self._descriptor = -1
        if sys.platform == "linux":
            self._descriptor = self._libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
        self._is_blind = self._descriptor < 0
        if not self._is_blind:
            weakref.finalize(self, os.close, self._descriptor)
        self._prefixes: dict[int, str] = {}

    def add(self, folder: Path, prefix: str) -> None:
        """Before the folder is listed, or a change in between would be lost."""
        if not self._is_blind:
            number = self._libc.inotify_add_watch(self._descriptor, bytes(folder), _CHANGES)
            self._prefixes[number] = prefix
            self._is_blind = number < 0

    def changed(self) -> set[str] | None:
        """The paths that changed since the last call, or None if any may have."""
        if self._is_blind:
            return None
        events = list(self._events())
        # One with no name is about a watched folder itself, or says that events were dropped.
        if any(mask & _IS_FOLDER or not name for _, mask, name in events):
            return None
        return {self._prefixes[number] + name for number, _, name in events}

    def _events(self) -> Iterator[tuple[int, int, str]]:
        with suppress(BlockingIOError):
            while data := os.read(self._descriptor, 64 * 1024):
                end = 0
                while end < len(data):
                    number, mask, _, length = _EVENT.unpack_from(data, end)
                    end += _EVENT.size + length
                    yield number, mask, os.fsdecode(data[end - length : end].rstrip(b"\0"))
