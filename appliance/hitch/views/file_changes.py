"""What a command changed in its view. All of it is untrusted, and may still be changing."""

import os
import re
import stat
from collections.abc import Iterable, Iterator, Set
from dataclasses import dataclass
from functools import partial

from hitch.common.errors import Code, HitchError
from hitch.workspace.changeset import Content, FileContent, FolderContent, LinkContent
from hitch.workspace.paths import MAX_DEPTH
from hitch.workspace.root import FileKind, Root, stat_entry
from hitch.workspace.scanning import join_path

MAX_FILE_CHANGES = 500_000

_DEPENDENCIES = frozenset({".venv", "node_modules"})
# What ordinary git commands write, which `sandbox/git_guard.py` judges. Any other write in .git,
# such as to its config or hooks, is reported as withheld.
_GIT_BOOKKEEPING = re.compile(
    r"\.git(/([A-Z_]+|index|packed-refs|objects|refs|logs|rebase-\w+|sequencer)(/.*)?)?", re.DOTALL
)


@dataclass(frozen=True)
class FileChange:
    # Relative to the project.
    path: str
    # MISSING for a removal. For a folder, that covers everything in it.
    kind: FileKind
    content: Content | None = None
    # The folder was removed and made again, so nothing that was in it is left.
    is_emptied: bool = False


def filter_changes(
    untrusted: Iterable[FileChange], installed_roots: Set[str]
) -> Iterator[FileChange]:
    """Drops changes to what hitch put in the view itself: dependencies, and git's own files."""
    dropped: set[str] = set()
    for change in untrusted:
        folder, _, name = change.path.rpartition("/")
        is_dependency = name in _DEPENDENCIES and change.kind is not FileKind.FILE
        if is_dependency or folder in dropped or change.path in installed_roots:
            dropped.add(change.path)
        elif not _GIT_BOOKKEEPING.fullmatch(change.path):
            yield change


def is_in_repository(change: FileChange) -> bool:
    return change.path == ".git" or change.path.startswith(".git/")


def folders_above(paths: Iterable[str]) -> list[str]:
    """Returns every folder that holds one of `paths`, each before those inside it."""
    found: set[str] = set()
    for path in paths:
        while (path := path.rpartition("/")[0]) and path not in found:
            found.add(path)
    return sorted(found)


def read_upper(upper: Root, folder: str = "") -> list[FileChange]:
    """Returns the changes in an overlay's upper layer, each folder before its entries."""
    return collect_changes(_walk(upper, folder))


def collect_changes(found: Iterable[FileChange]) -> list[FileChange]:
    changes = []
    for change in found:
        changes.append(change)
        if len(changes) > MAX_FILE_CHANGES:
            message = f"The command made more than {MAX_FILE_CHANGES:,} files."
            raise HitchError(Code.TOO_LARGE, message, "Write throwaway files under /tmp.")
    return changes


def _walk(upper: Root, path: str) -> Iterator[FileChange]:
    parts = path.split("/") if path else []
    with upper.folder(parts) as folder:
        found = [read_change(upper, folder, join_path(path, name)) for name in os.listdir(folder)]
    for change in found:
        yield change
        if change.kind is FileKind.DIR and len(parts) < MAX_DEPTH:
            yield from _walk(upper, change.path)


def read_change(layer: Root, folder: int, path: str) -> FileChange:
    """Describes one entry. `folder` is the open folder of `layer` that holds `path`."""
    name = path.rpartition("/")[2]
    status = stat_entry(folder, name)
    if status is None or (stat.S_ISCHR(status.st_mode) and status.st_rdev == 0):
        return FileChange(path, FileKind.MISSING)
    kind = FileKind.of(status)
    if kind is FileKind.LINK:
        return FileChange(path, kind, LinkContent(os.readlink(name, dir_fd=folder)))
    if kind is FileKind.SPECIAL:
        return FileChange(path, kind)
    # Never setuid, setgid or sticky, and never closed to its owner.
    needed = 0o700 if kind is FileKind.DIR else 0o400
    mode = status.st_mode & 0o777 | needed
    if status.st_mode & needed != needed:
        os.chmod(name, mode, dir_fd=folder, follow_symlinks=False)
    if kind is FileKind.DIR:
        return FileChange(path, kind, FolderContent(mode), _is_opaque(folder, name))
    opener = partial(layer.open, path.split("/"))
    return FileChange(path, kind, FileContent(opener, status.st_size, mode, status.st_mtime_ns))


def _is_opaque(folder: int, name: str) -> bool:
    try:
        place = f"/proc/self/fd/{folder}/{name}"
        return os.getxattr(place, "user.overlay.opaque", follow_symlinks=False) == b"y"
    except OSError:
        return False
