"""What a command changed in its working copy. All of it is untrusted, and may still be changing."""

import os
import re
from collections.abc import Iterable, Iterator, Set
from dataclasses import dataclass
from functools import partial
from itertools import islice

from hitch.common.errors import Code, HitchError
from hitch.workspace.changeset import Content, FileContent, FolderContent, LinkContent, PathState
from hitch.workspace.root import FileKind, Root, stat_entry

MAX_FILE_CHANGES = 500_000

# What ordinary git commands write, which `sandbox/git_guard.py` judges. Any other write in .git,
# such as to its config or hooks, is reported as withheld.
_GIT_BOOKKEEPING = re.compile(
    r"(/([A-Z_]+|index|packed-refs|shallow|info/refs|objects|refs|logs|rebase-\w+|sequencer"
    r"|worktrees)(/.*)?)?",
    re.DOTALL,
)


@dataclass(frozen=True)
class UntrustedChange:
    # Relative to the project.
    path: str
    # MISSING for a removal. Each entry of a removed folder has a change of its own.
    kind: FileKind
    content: Content | None = None
    # The owner's file or symlink at this path when the command started, if there was one.
    basis: PathState | None = None


def without_git_bookkeeping(
    untrusted: Iterable[UntrustedChange], repositories: Set[str]
) -> list[UntrustedChange]:
    """`repositories` are the .git folders that were sent in."""
    tops = {".git", *repositories}

    def is_bookkeeping(path: str) -> bool:
        inside = (path[len(top) :] for top in tops if path.startswith(top))
        return any(map(_GIT_BOOKKEEPING.fullmatch, inside))

    return [change for change in untrusted if not is_bookkeeping(change.path)]


def is_within(path: str, folders: Set[str]) -> bool:
    """Returns whether `path` is one of `folders`, or lies in one."""
    while path and path not in folders:
        path = path.rpartition("/")[0]
    return bool(path)


def folders_above(paths: Iterable[str]) -> list[str]:
    """Returns every folder that holds one of `paths`, each before those inside it."""
    found: set[str] = set()
    for path in paths:
        while (path := path.rpartition("/")[0]) and path not in found:
            found.add(path)
    return sorted(found)


def collect_changes(found: Iterator[UntrustedChange]) -> list[UntrustedChange]:
    changes = list(islice(found, MAX_FILE_CHANGES + 1))
    if len(changes) > MAX_FILE_CHANGES:
        message = f"The command made more than {MAX_FILE_CHANGES:,} files."
        raise HitchError(Code.TOO_LARGE, message, "Write throwaway files under /tmp.")
    return changes


def read_change(
    root: Root, folder: int, path: str, basis: PathState | None = None
) -> UntrustedChange:
    """Describes one entry. `folder` is the open folder of `root` that holds `path`."""
    name = path.rpartition("/")[2]
    status = stat_entry(folder, name)
    kind = FileKind.of(status)
    if kind is FileKind.LINK:
        return UntrustedChange(path, kind, LinkContent(os.readlink(name, dir_fd=folder)), basis)
    if status is None or kind is FileKind.SPECIAL:
        return UntrustedChange(path, kind, None, basis)
    # Never setuid, setgid or sticky, and never closed to its owner.
    needed = 0o700 if kind is FileKind.DIR else 0o400
    mode = status.st_mode & 0o777 | needed
    if status.st_mode & needed != needed:
        os.chmod(name, mode, dir_fd=folder, follow_symlinks=False)
    if kind is FileKind.DIR:
        return UntrustedChange(path, kind, FolderContent(mode), basis)
    opener = partial(root.open, path.split("/"))
    return UntrustedChange(
        path, kind, FileContent(opener, status.st_size, mode, status.st_mtime_ns), basis
    )
