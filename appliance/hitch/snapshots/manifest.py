"""Records what was put in a working copy, and finds how the copy has come to differ from that."""

import os
import stat
from collections.abc import Iterable, Iterator, Set
from typing import NamedTuple

from hitch.snapshots.file_changes import UntrustedChange, collect_changes, read_change
from hitch.snapshots.tree import list_xattrs, open_subfolder, unless_moved
from hitch.workspace.changeset import PathState
from hitch.workspace.paths import MAX_DEPTH, join_path, split_path
from hitch.workspace.root import FileKind, Root, stat_entry

# Some paths, as nested folders. None stands for everything below.
PathTree = dict[str, "PathTree | None"]

# Folders of these names hold installed packages, and a command's changes to them are not kept.
_DEPENDENCIES = frozenset({".venv", "node_modules"})


class SentFile(NamedTuple):
    # The fingerprints of the copy, and of the layer's file that it was made from.
    copy: int
    source: int
    # What the owner had at this path then.
    original: PathState | None


def fingerprint(status: os.stat_result) -> int:
    """No command can set a change time, so a file with the same fingerprint has the same bytes."""
    return hash((status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns))


def make_path_tree(paths: Iterable[str]) -> PathTree | None:
    top: PathTree = {}
    for path in paths:
        if not path:
            return None
        *folders, name = path.split("/")
        tree: PathTree | None = top
        for folder in folders:
            tree = None if tree is None else tree.setdefault(folder, {})
        if tree is not None:
            tree[name] = None
    return top


class CopyManifest:
    def __init__(self, root: Root) -> None:
        self._root = root
        # Each folder's entries by name. That of a subfolder is None.
        self.folders: dict[str, dict[str, SentFile | None]] = {"": {}}
        self.modes: dict[str, int] = {"": stat.S_IFDIR | 0o755}
        # What the owner had when the running command started, for the files sent in since.
        self.started_from: dict[str, PathState | None] = {}

    def add_folder(self, folder: str, name: str, mode: int = 0o755) -> None:
        self.modes[join_path(folder, name)] = stat.S_IFDIR | mode & 0o777 | 0o700
        self.folders[folder][name] = None
        self.folders.setdefault(join_path(folder, name), {})

    def forget(self, folder: str, name: str) -> list[str]:
        """Forgets an entry with all below it. Returns the paths of the folders among them."""
        self.folders[folder].pop(name, None)
        forgotten = list(self.list_folders(join_path(folder, name)))
        for path in forgotten:
            del self.folders[path], self.modes[path]
        return forgotten

    def list_folders(self, top: str = "", skipped: Set[str] = frozenset()) -> Iterator[str]:
        pending = [top] if top in self.folders else []
        while pending:
            yield (path := pending.pop())
            inner = (join_path(path, name) for name, sent in self.folders[path].items() if not sent)
            pending += (each for each in inner if each not in skipped)

    def is_as_sent(self, folder: str, name: str, status: os.stat_result | None) -> bool:
        """Returns whether an entry is what was put there. For a folder, that is any folder."""
        known = self.folders.get(folder, {})
        if status is None or name not in known:
            return status is None and name not in known
        sent = known[name]
        return sent.copy == fingerprint(status) if sent else stat.S_ISDIR(status.st_mode)

    def check_folder(self, path: str) -> list[str]:
        """Returns the paths of the entries of one folder that are not as they were sent.

        If the folder itself is not, it returns the folder's path.
        """
        try:
            with self._root.folder(split_path(path)) as folder:
                if os.fstat(folder).st_mode != self.modes.get(path) or list_xattrs(folder):
                    return [path]
                names = {*self.folders.get(path, ()), *os.listdir(folder)}
                found = (n for n in names if not self.is_as_sent(path, n, stat_entry(folder, n)))
                return [join_path(path, name) for name in found]
        except OSError:
            return [path]

    def find_changes(self, suspects: Iterable[str], skipped: Set[str]) -> list[UntrustedChange]:
        """Returns the changes at and below `suspects`, each folder before its entries."""
        tree = make_path_tree(suspects)
        return collect_changes(self._compare(self._root.descriptor, "", tree, skipped))

    def _compare(
        self, folder: int, path: str, suspects: PathTree | None, skipped: Set[str]
    ) -> Iterator[UntrustedChange]:
        if suspects is None:
            suspects = dict.fromkeys([*self.folders.get(path, ()), *os.listdir(folder)])
        for name, below in suspects.items():
            status, inner = stat_entry(folder, name), join_path(path, name)
            is_as_sent = self.is_as_sent(path, name, status)
            is_dependency = name in _DEPENDENCIES and FileKind.of(status) is not FileKind.FILE
            if is_dependency or inner in skipped or (is_as_sent and inner not in self.folders):
                continue
            with unless_moved():
                change = read_change(self._root, folder, inner, self._find_basis(path, name))
                if change.kind is not FileKind.DIR or inner.count("/") >= MAX_DEPTH:
                    yield change
                    yield from self._list_removed(inner, skipped)
                    continue
                with open_subfolder(folder, name) as subfolder:
                    inside = self._compare(subfolder, inner, below if is_as_sent else None, skipped)
                    first = next(inside, None)
                    if first or not is_as_sent:
                        yield change
                    if first:
                        yield first
                        yield from inside

    def _list_removed(self, top: str, skipped: Set[str]) -> Iterator[UntrustedChange]:
        """Yields a removal for each entry that was sent. So no hidden file is ever removed."""
        for folder in self.list_folders(top, skipped):
            for name in self.folders[folder]:
                if (path := join_path(folder, name)) not in skipped:
                    yield UntrustedChange(
                        path, FileKind.MISSING, None, self._find_basis(folder, name)
                    )

    def _find_basis(self, folder: str, name: str) -> PathState | None:
        sent = self.folders.get(folder, {}).get(name)
        return self.started_from.get(join_path(folder, name), sent.original if sent else None)
