"""Keeps one workspace's memories as Markdown files, with an index that follows them.

The files are the source of truth, and the owner may edit them. Each subfolder is a drawer.
"""

import ctypes
import hashlib
import os
import stat
import struct
import sys
import threading
import weakref
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from hitch.common.errors import Code, HitchError
from hitch.common.files import write_atomically
from hitch.policy.schema import Toolset
from hitch.tools.framework.tool import Services
from hitch.toolsets.memory import memory_file
from hitch.toolsets.memory.memory_file import MAX_FILE_BYTES, SUFFIX, Memory, parse_memory
from hitch.toolsets.memory.search import MemoryIndex
from hitch.workspace.registry import Workspace

# From <sys/inotify.h>: MODIFY, ATTRIB, MOVED_FROM, MOVED_TO, CREATE, DELETE, and both of SELF.
_CHANGES = 0x2 | 0x4 | 0x40 | 0x80 | 0x100 | 0x200 | 0x400 | 0x800
_IS_FOLDER = 0x4000_0000
_EVENT = struct.Struct("iIII")


MAX_MEMORIES = 20_000
MAX_BYTES = 32 * 1024 * 1024
MAX_DRAWERS = 200

_REPAIR_HINT = "It was kept. The owner can run `hitch memory edit ID` or `hitch memory delete ID`."


class _MemoryStamp(NamedTuple):
    size: int
    inode: int
    changed_ns: int


class MemoryStore:
    """One workspace's memories. Use it only inside `open_memories`."""

    def __init__(self, folder: Path) -> None:
        self._lock = threading.RLock()
        self._files = _MemoryFolder(folder / "memories")
        self._index = MemoryIndex()
        # One for every file, including the damaged ones.
        self._stamps: dict[str, _MemoryStamp] = {}
        self._is_synced = False
        # What is wrong with each file that is not in the index.
        self.damaged: dict[str, str] = {}

    @contextmanager
    def lock_and_sync(self) -> Iterator["MemoryStore"]:
        """Brings the index up to date with the files, and holds the store's lock."""
        with self._lock:
            try:
                self._sync()
            except OSError as error:
                message = f"The memories in {Path(error.filename).name} cannot be listed."
                hint = f"The owner should check that folder of hitch's state: {error.strerror}."
                raise HitchError(Code.STATE_UNREADABLE, message, hint) from error
            yield self

    def __contains__(self, memory_id: str) -> bool:
        return memory_id in self._stamps

    @property
    def size(self) -> int:
        return sum(stamp.size for stamp in self._stamps.values())

    def ids(self) -> list[str]:
        return list(self._stamps)

    def newest(self) -> list[Memory]:
        return sorted(self._index.all(), key=lambda m: (m.date, m.modified, m.id), reverse=True)

    def search(self, terms: list[str], limit: int) -> list[Memory]:
        return self._index.search(terms, limit)

    def get(self, memory_id: str) -> Memory:
        if memory := self._index.get(self.require_known(memory_id)):
            return memory
        message = f"{memory_id}{SUFFIX} is damaged. {self.damaged[memory_id]}"
        raise HitchError(Code.STATE_UNREADABLE, message, _REPAIR_HINT)

    def read_file(self, memory_id: str) -> bytes:
        return self._files.read(self.require_known(memory_id))

    def require_known(self, untrusted_id: str) -> str:
        if untrusted_id not in self:
            hint = "memory_search and memory_toc give the ids, as does `hitch memory list`."
            raise HitchError(Code.NOT_FOUND, f"No memory is called {untrusted_id[:400]!r}.", hint)
        return untrusted_id

    def require_room(self, files: Mapping[str, bytes]) -> None:
        """Refuses growth past a limit. A full store can still be made smaller."""
        before = {memory_id: stamp.size for memory_id, stamp in self._stamps.items()}
        after = before | {memory_id: len(data) for memory_id, data in files.items()}
        limits = {
            f"{MAX_MEMORIES:,} memories": MAX_MEMORIES,
            f"{MAX_BYTES // 2**20} MiB of memories": MAX_BYTES,
            f"{MAX_DRAWERS} drawers": MAX_DRAWERS,
        }
        usage = zip(limits.items(), _measure_usage(before), _measure_usage(after), strict=True)
        for (what, limit), old, new in usage:
            if new > max(old, limit):
                hint = "Delete some with memory_delete, or as the owner with `hitch memory delete`."
                raise HitchError(Code.TOO_LARGE, f"A workspace keeps at most {what}.", hint)

    def write(self, files: Mapping[str, bytes]) -> None:
        self.require_room(files)
        for memory_id, data in files.items():
            parse_memory(memory_file.check_id(memory_id), data)
            self._files.write(memory_id, data)

    def remove(self, memory_id: str) -> None:
        self._files.remove(self.require_known(memory_id))

    def _sync(self) -> None:
        changed = self._files.changed()
        # If this fails midway, the next call rescans, so the events just read are not lost.
        was_synced, self._is_synced = self._is_synced, False
        if changed is not None and was_synced:
            for memory_id in changed:
                self._load(memory_id, unless=None)
        else:
            for memory_id in sorted(self._files.ids() | self._stamps.keys()):
                self._load(memory_id, unless=self._stamps.get(memory_id))
        self._index.commit()
        self._is_synced = True

    def _load(self, memory_id: str, unless: _MemoryStamp | None) -> None:
        status = self._files.status(memory_id)
        stamp = status and _MemoryStamp(status.st_size, status.st_ino, status.st_ctime_ns)
        if stamp and stamp == unless:
            return
        self._index.remove(memory_id)
        self._stamps.pop(memory_id, None)
        self.damaged.pop(memory_id, None)
        if status and stamp:
            try:
                data = self._files.read(memory_file.check_id(memory_id))
                self._index.add(parse_memory(memory_id, data, status.st_mtime))
            except HitchError as error:
                self.damaged[memory_id] = error.message
            self._stamps[memory_id] = stamp


def open_memories(services: Services, workspace: Workspace) -> AbstractContextManager[MemoryStore]:
    return services.toolset_state.of(Toolset.MEMORY, workspace, MemoryStore).lock_and_sync()


def sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def _measure_usage(sizes: Mapping[str, int]) -> tuple[int, int, int]:
    drawers = {memory_file.drawer_of(memory_id) for memory_id in sizes if "/" in memory_id}
    return len(sizes), sum(sizes.values()), len(drawers)


class _MemoryFolder:
    """Reads and writes the memories' files by id."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._watcher = _FolderWatcher()

    def ids(self) -> set[str]:
        self._folder.mkdir(0o700, parents=True, exist_ok=True)
        return _to_ids(set(self._scan("")))

    def changed(self) -> set[str] | None:
        """Returns the ids that changed since `ids` or the last call, or None if any may have."""
        paths = self._watcher.changed()
        return None if paths is None else _to_ids(paths)

    def status(self, memory_id: str) -> os.stat_result | None:
        with suppress(FileNotFoundError, NotADirectoryError):
            return os.lstat(self._file(memory_id))
        return None

    def read(self, memory_id: str) -> bytes:
        file = self._file(memory_id)
        with _translate_os_error(Code.STATE_UNREADABLE, "It cannot be read"):
            # A link could lead to the rest of hitch's state, and a pipe would never end.
            if not stat.S_ISREG(os.lstat(file).st_mode):
                raise OSError(0, "it is not a plain file")
            with open(file, "rb") as stream:
                return memory_file.require_size(stream.read(MAX_FILE_BYTES + 1))

    def write(self, memory_id: str, data: bytes) -> None:
        file = Path(self._file(memory_id))
        with _translate_os_error(Code.WRITE_FAILED, "It was not saved"):
            file.parent.mkdir(0o700, exist_ok=True)
            write_atomically(file, data)

    def remove(self, memory_id: str) -> None:
        with _translate_os_error(Code.WRITE_FAILED, "It was not deleted"):
            os.unlink(self._file(memory_id))
        if drawer := memory_file.drawer_of(memory_id):
            with suppress(OSError):  # It is not empty.
                (self._folder / drawer).rmdir()

    def _file(self, memory_id: str) -> str:
        return f"{self._folder}/{memory_id}{SUFFIX}"

    def _scan(self, prefix: str) -> Iterator[str]:
        self._watcher.add(self._folder / prefix, prefix)
        for entry in list(os.scandir(self._folder / prefix)):
            if not entry.is_dir(follow_symlinks=False):
                yield prefix + entry.name
            elif not prefix and not entry.name.startswith("."):
                yield from self._scan(f"{entry.name}/")


def _to_ids(paths: set[str]) -> set[str]:
    return {path.removesuffix(SUFFIX) for path in paths if memory_file.is_memory_path(path)}


@contextmanager
def _translate_os_error(code: Code, outcome: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        hint = "The owner should check the file, and the free space of hitch's state."
        raise HitchError(code, f"{outcome}: {error.strerror}.", hint) from error


class _FolderWatcher:
    """Learns from inotify which files changed, so that a search need not stat them all.

    Without inotify, or once the user's watches are used up, it reports that anything may have
    changed.
    """

    def __init__(self) -> None:
        self._libc = ctypes.CDLL(None)
        self._descriptor = -1
        if sys.platform == "linux":
            self._descriptor = self._libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
        self._is_unavailable = self._descriptor < 0
        if not self._is_unavailable:
            weakref.finalize(self, os.close, self._descriptor)
        self._prefixes: dict[int, str] = {}

    def add(self, folder: Path, prefix: str) -> None:
        """Watches a folder. Call it before listing the folder, or a change in between is lost."""
        if not self._is_unavailable:
            watch_id = self._libc.inotify_add_watch(self._descriptor, bytes(folder), _CHANGES)
            self._prefixes[watch_id] = prefix
            self._is_unavailable = watch_id < 0

    def changed(self) -> set[str] | None:
        """Returns the paths that changed since the last call, or None if any may have."""
        if self._is_unavailable:
            return None
        events = list(self._read_events())
        # An event without a name is about a watched folder itself, or reports dropped events.
        if any(mask & _IS_FOLDER or not name for _, mask, name in events):
            return None
        return {self._prefixes[watch_id] + name for watch_id, _, name in events}

    def _read_events(self) -> Iterator[tuple[int, int, str]]:
        with suppress(BlockingIOError):
            while data := os.read(self._descriptor, 64 * 1024):
                end = 0
                while end < len(data):
                    watch_id, mask, _, length = _EVENT.unpack_from(data, end)
                    end += _EVENT.size + length
                    yield watch_id, mask, os.fsdecode(data[end - length : end].rstrip(b"\0"))
