"""Learns what has changed in a tree: from the kernel's inotify events, or else by `stat`."""

import ctypes
import os
import struct
import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

# A file that is changed again within one tick of its file system's clock would look unchanged.
SETTLED_NS = 2_000_000_000

# Inode, size, modification time and change time. No program can set the last.
Stamp = tuple[int, int, int, int]
ABSENT: Stamp = (0, 0, 0, 0)

# From inotify(7).
_MODIFY, _ATTRIB, _CLOSE_WRITE = 0x2, 0x4, 0x8
_MOVED_FROM, _MOVED_TO, _CREATE, _DELETE = 0x40, 0x80, 0x100, 0x200
_OVERFLOW, _IGNORED, _IS_FOLDER = 0x4000, 0x8000, 0x40000000
_STRUCTURAL = _MOVED_FROM | _MOVED_TO | _CREATE | _DELETE
_EVENT = struct.Struct("iIII")
# One `read` returns no more than this, so that a busy writer cannot keep it going.
_READ_BYTES, _MAX_READS = 64 * 1024, 256

# From statfs(2): the file systems that only this kernel writes to. A network or shared folder
# sends no event for a write that is made elsewhere.
_LOCAL_FILE_SYSTEMS = {
    0xEF53: "ext4",
    0x58465342: "xfs",
    0x9123683E: "btrfs",
    0x2FC12FC1: "zfs",
    0xF2F52010: "f2fs",
    0xCA451A4E: "bcachefs",
    0x01021994: "tmpfs",
    0x794C7630: "overlay",
}

# From statx(2): follow no symlink, and ask the file system, not the kernel's cache.
_STATX_FLAGS, _STATX_BASIC_STATS = 0x100 | 0x2000, 0x7FF
_STATX = struct.Struct("32xQQ48xqI4xqI132x")

_libc = ctypes.CDLL(None)
# Those that are open. A plain set, since any thread may copy it while another adds to it.
_watchers: set["FolderWatcher"] = set()


class FolderEvent(NamedTuple):
    path: str
    is_folder: bool
    # The entry was made, removed or renamed, and not just written to.
    is_structural: bool


class FolderWatcher:
    """Watches single folders, each under a path that the caller chooses. It serves one thread."""

    def __init__(self) -> None:
        # If the kernel refuses, this is -1 and every `watch` fails.
        self._descriptor = _libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
        self._paths: dict[int, str] = {}
        self._watches: dict[str, int] = {}
        self._room = 0
        _watchers.add(self)

    def watch(self, folder: int, path: str) -> bool:
        """Watches an open folder. Returns whether its events can be relied on."""
        if path not in self._watches and not self._has_room():
            return False
        wanted = _MODIFY | _ATTRIB | _CLOSE_WRITE | _STRUCTURAL
        watch = _libc.inotify_add_watch(self._descriptor, b"/proc/self/fd/%d" % folder, wanted)
        if self._watches.get(path) != watch:
            self.unwatch(path)
        if watch < 0:
            return False
        if watch in self._paths:  # The folder has moved, and kept its watch.
            del self._watches[self._paths[watch]]
        self._paths[watch], self._watches[path] = path, watch
        return _is_local(folder)

    def unwatch(self, path: str) -> None:
        if (watch := self._watches.pop(path, None)) is not None:
            del self._paths[watch]
            _libc.inotify_rm_watch(self._descriptor, watch)

    def read(self) -> set[FolderEvent] | None:
        """Returns the events since the last call, or None if some may be missing.

        The kernel queues an event before the write returns, so none is still on its way.
        """
        events, is_whole = set(), True
        for watch, mask, name in self._read_queue():
            if mask & _OVERFLOW:
                is_whole = False
            elif (folder := self._paths.get(watch)) is None:
                continue
            elif mask & _IGNORED:  # The folder is gone, or was unmounted.
                del self._paths[watch], self._watches[folder]
                events.add(FolderEvent(folder, True, True))
            else:
                path = f"{folder}/{name}".strip("/")
                events.add(FolderEvent(path, bool(mask & _IS_FOLDER), bool(mask & _STRUCTURAL)))
        return events if is_whole else None

    def close(self) -> None:
        _watchers.discard(self)
        if self._descriptor >= 0:
            os.close(self._descriptor)
            self._descriptor = -1

    def _read_queue(self) -> Iterator[tuple[int, int, str]]:
        for _ in range(_MAX_READS):
            try:
                data, start = os.read(self._descriptor, _READ_BYTES), 0
            except OSError:  # The queue is empty, or there is none.
                return
            while start < len(data):
                watch, mask, _, length = _EVENT.unpack_from(data, start)
                start += _EVENT.size + length
                yield watch, mask, os.fsdecode(data[start - length : start].rstrip(b"\0"))
        yield -1, _OVERFLOW, ""

    def _has_room(self) -> bool:
        """Counts all of this process's watches now and then, since each count takes time."""
        if self._room <= 0:
            self._room = min(max_watches() - sum(len(w._paths) for w in list(_watchers)), 256)
        self._room -= 1
        return self._room >= 0


@cache
def max_watches() -> int:
    """Returns half of the owner's allowance of watches. Their editor needs the rest."""
    with suppress(OSError):
        return int(Path("/proc/sys/fs/inotify/max_user_watches").read_text()) // 2
    return 0


def stamp_of(status: os.stat_result) -> Stamp:
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def is_settled(stamp: Stamp, read_at_ns: int) -> bool:
    """Returns whether any change after `read_at_ns` must give the entry another stamp."""
    return max(stamp[2:]) < read_at_ns - SETTLED_NS


def read_stamp(folder: int, path: str) -> Stamp:
    """Returns an entry's stamp as it is now, or ABSENT.

    For a shared folder `stat` answers from a cache, and would miss an edit of the last second.
    """
    if sys.platform != "linux":
        with suppress(OSError):
            return stamp_of(os.lstat(path, dir_fd=folder))
        return ABSENT
    answer = ctypes.create_string_buffer(_STATX.size)
    if _libc.statx(folder, os.fsencode(path), _STATX_FLAGS, _STATX_BASIC_STATS, answer):
        return ABSENT
    inode, size, changed, changed_ns, written, written_ns = _STATX.unpack(answer)
    return inode, size, written * 10**9 + written_ns, changed * 10**9 + changed_ns


def _is_local(folder: int) -> bool:
    answer = (ctypes.c_ulong * 32)()
    return not _libc.fstatfs(folder, answer) and answer[0] & 0xFFFFFFFF in _LOCAL_FILE_SYSTEMS
