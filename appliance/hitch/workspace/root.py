"""Holds a folder open, and descends from it one name at a time, never through a symlink."""

import errno
import hashlib
import os
import re
import stat
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from enum import StrEnum
from pathlib import Path
from typing import BinaryIO

FOLDER_FLAGS = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW

_MOUNTS = Path("/proc/self/mountinfo")


class FileKind(StrEnum):
    FILE = "file"
    DIR = "dir"
    LINK = "symlink"
    SPECIAL = "special"
    MISSING = "missing"

    @classmethod
    def of(cls, status: os.stat_result | None) -> "FileKind":
        if status is None:
            return cls.MISSING
        return _KINDS.get(stat.S_IFMT(status.st_mode), cls.SPECIAL)

    @classmethod
    def of_entry(cls, entry: os.DirEntry[str]) -> "FileKind":
        if entry.is_file(follow_symlinks=False):
            return cls.FILE
        if entry.is_dir(follow_symlinks=False):
            return cls.DIR
        return cls.LINK if entry.is_symlink() else cls.SPECIAL


_KINDS = {stat.S_IFREG: FileKind.FILE, stat.S_IFDIR: FileKind.DIR, stat.S_IFLNK: FileKind.LINK}


def stat_entry(folder: int, name: str) -> os.stat_result | None:
    """Returns the status of an entry without following it, or None if it is missing."""
    try:
        return os.stat(name, dir_fd=folder, follow_symlinks=False)
    except (FileNotFoundError, NotADirectoryError):
        return None


def open_regular(folder: int, name: str) -> BinaryIO:
    # Without O_NONBLOCK, a FIFO swapped in for the file would hang the caller.
    descriptor = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=folder)
    if not stat.S_ISREG(os.fstat(descriptor).st_mode):
        os.close(descriptor)
        raise OSError(errno.EISDIR, "Not a regular file", name)
    return os.fdopen(descriptor, "rb")


class Root:
    """Holds a folder's descriptor. It knows no policy: `WorkspacePath` adds that."""

    def __init__(self, path: str, seen_at: str | None = None) -> None:
        self.path = path
        self.descriptor = os.open(seen_at or path, FOLDER_FLAGS)

    def close(self) -> None:
        os.close(self.descriptor)

    @contextmanager
    def folder(self, parts: Sequence[str]) -> Iterator[int]:
        descriptor = os.open(".", FOLDER_FLAGS, dir_fd=self.descriptor)
        try:
            for name in parts:
                descriptor, above = os.open(name, FOLDER_FLAGS, dir_fd=descriptor), descriptor
                os.close(above)
            yield descriptor
        finally:
            os.close(descriptor)

    def open(self, parts: Sequence[str]) -> BinaryIO:
        with self.folder(parts[:-1]) as folder:
            return open_regular(folder, parts[-1])

    def lstat(self, parts: Sequence[str]) -> os.stat_result | None:
        try:
            with self.folder(parts[:-1]) as folder:
                return stat_entry(folder, parts[-1] if parts else ".")
        except (FileNotFoundError, NotADirectoryError):
            return None


class HostRoot(Root):
    """Holds one of the owner's folders, which they may move meanwhile."""

    def __init__(self, path: str) -> None:
        super().__init__(path)
        self._source = _mount_source(path) if _MOUNTS.exists() else None

    def is_in_place(self) -> bool:
        """Returns whether the held folder is still the one at `path` on the host.

        A container's mount follows a folder that is moved away. hitch would then go on serving a
        folder that the owner has put aside, and not the one that is in its place.
        """
        try:
            same = os.path.samestat(os.lstat(self.path), os.fstat(self.descriptor))
        except OSError:
            return False
        return same and (self._source is None or self._source == _mount_source(self.path))


def folder_fingerprint(root: str) -> str:
    """Returns a digest by which the command line sees that a container has the same folder.

    It uses only what survives a shared-folder driver, which renumbers inodes and devices.
    """
    names = b"\0".join(sorted(os.listdir(os.fsencode(root))))
    return hashlib.sha256(b"%d\0%s" % (os.stat(root).st_mtime, names)).hexdigest()[:16]


def _mount_source(path: str) -> bytes | None:
    """Returns where the folder mounted at `path` is now, in its own file system."""
    escaped = re.sub(rb"[ \t\n\\]", lambda match: b"\\%03o" % match[0][0], os.fsencode(path))
    mounts = [line.split(b" ") for line in _MOUNTS.read_bytes().splitlines()]
    return next((fields[3] for fields in reversed(mounts) if fields[4] == escaped), None)
