"""Changes a tree that a command could write to. Every step is by descriptor, through no symlink."""

import errno
import os
import stat
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from hitch.common.files import remove_tree
from hitch.workspace.root import FOLDER_FLAGS, FileKind, Root, stat_entry

_MOVED = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.EISDIR, errno.EINVAL, errno.ENXIO)


@contextmanager
def open_subfolder(folder: int, name: str) -> Iterator[int]:
    inner = os.open(name, FOLDER_FLAGS, dir_fd=folder)
    try:
        yield inner
    finally:
        os.close(inner)


def remove_entry(folder: int, name: str) -> None:
    status = stat_entry(folder, name)
    if status and stat.S_ISDIR(status.st_mode):
        remove_tree(Path(f"/proc/{os.getpid()}/fd/{folder}", name))
        if stat_entry(folder, name):
            os.rmdir(name, dir_fd=folder)  # This raises the error that says why.
    elif status:
        os.unlink(name, dir_fd=folder)


def make_folder(folder: int, name: str, mode: int) -> None:
    """Makes a folder in place of anything else. One that is there keeps its entries."""
    status = stat_entry(folder, name)
    if not (status and stat.S_ISDIR(status.st_mode)):
        remove_entry(folder, name)
        os.mkdir(name, dir_fd=folder)
    mode = mode & 0o777 | 0o700
    if not status or status.st_mode != stat.S_IFDIR | mode:
        os.chmod(name, mode, dir_fd=folder, follow_symlinks=False)


@contextmanager
def open_or_make_folder(root: Root, written: Root, parts: Sequence[str]) -> Iterator[int]:
    """Opens a folder of `root`. Missing ones are made with their modes in `written`."""
    if FileKind.of(root.lstat(parts)) is not FileKind.DIR:
        status = written.lstat(parts)
        with open_or_make_folder(root, written, parts[:-1]) as above:
            make_folder(above, parts[-1], status.st_mode if status else 0o755)
    with root.folder(parts) as folder:
        yield folder


@contextmanager
def unless_moved() -> Iterator[None]:
    """Skips an entry that a running process has just removed, or swapped for another kind."""
    try:
        yield
    except OSError as error:
        if error.errno not in _MOVED:
            raise
