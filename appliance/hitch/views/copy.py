"""The copy view: a folder that is made equal to the layers before a command, and compared after.

The layers are merged as an overlay would merge them, one folder at a time. A manifest records what
was copied, so that the next command copies only what differs.
"""

import os
import shutil
import stat
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import Self

from hitch.views.file_changes import FileChange, collect_changes, read_change
from hitch.views.tree import make_folder, open_subfolder, remove_entry, unless_moved
from hitch.workspace.paths import MAX_DEPTH
from hitch.workspace.root import FileKind, Root, open_regular, stat_entry
from hitch.workspace.scanning import SETTLED_NS, Scan, join_path

_PACKS = ".git/objects/pack"


# No command can set a change time, so a file with the same stamp has the same content.
Stamp = tuple[int, int, int, int, int]


@dataclass(frozen=True, slots=True)
class CopiedFile:
    # Each is None if that side was too recently changed for its times to be trusted.
    source: Stamp | None
    copy: Stamp | None
    # What both sides held, for when a live copy cannot rely on the times.
    content: str | None = None


# By folder, then by name. A folder's own entry is None.
CopyManifest = dict[str, dict[str, CopiedFile | None]]


@dataclass
class LayerEntry:
    """The topmost layer's entry of one name. A folder merges with those below it."""

    status: os.stat_result
    folder: int
    merged: list[int] = field(default_factory=list)
    is_covered: bool = False


@dataclass(frozen=True)
class MergedFolder:
    """One folder, held open in each layer that has it."""

    scan: Scan | None
    path: str
    layers: list[int]
    project: int | None
    settled_ns: int

    def sources(self) -> dict[str, LayerEntry]:
        """Returns the merged entries. From the project, only those that the scan permits."""
        entries = [(layer, name) for layer in self.layers for name in os.listdir(layer)]
        if self.scan and self.project is not None:
            names, kind = self.scan.folders.get(self.path, ()), self.scan.kind
            shown = (
                name for name in names if kind(join_path(self.path, name)) is not FileKind.MISSING
            )
            entries += [(self.project, name) for name in shown]
        found: dict[str, LayerEntry] = {}
        for folder, name in entries:
            if status := stat_entry(folder, name):
                source = found.setdefault(name, LayerEntry(status, folder))
                source.is_covered |= not stat.S_ISDIR(status.st_mode)
                if not source.is_covered:
                    source.merged.append(folder)
        is_deepest = self.path.count("/") >= MAX_DEPTH
        return {
            name: source
            for name, source in found.items()
            if not is_deepest and FileKind.of(source.status) is not FileKind.SPECIAL
        }

    def stamp(self, source: LayerEntry) -> Stamp | None:
        """Returns None while the entry is too recently changed for its times to be trusted."""
        if self.path == _PACKS:
            # Each is named for its content, and every new link to it moves its change time.
            return (*stamp(source.status)[:-1], 0)
        return stamp(source.status) if source.status.st_ctime_ns < self.settled_ns else None

    @contextmanager
    def below(self, name: str, source: LayerEntry) -> Iterator[Self]:
        with ExitStack() as stack:
            inner = {f: stack.enter_context(open_subfolder(f, name)) for f in source.merged}
            own = None if self.project is None else inner.pop(self.project, None)
            yield replace(
                self, path=join_path(self.path, name), layers=[*inner.values()], project=own
            )


class CopyView:
    def __init__(self, written: Root, scan: Scan | None, layers: Sequence[Path]) -> None:
        """Makes `written` equal to `layers` over the project. With no scan, to `layers` alone."""
        self.written = written
        self.bytes_before = 0
        self.manifest = _load_manifest(written.path)
        self._visited: set[str] = set()
        with open_layers(scan, layers) as level:
            os.fchmod(written.descriptor, 0o755)
            self._sync(level, written.descriptor)
        for path in self.manifest.keys() - self._visited:
            del self.manifest[path]
        # After this, nothing that a command writes can have the change time of a file just copied.
        await_next_tick(written.descriptor)

    def read_changes(self) -> list[FileChange]:
        return find_changes(self.written, self.manifest)

    def _sync(self, level: MergedFolder, target: int) -> None:
        self._visited.add(level.path)
        sources = level.sources()
        for name in set(os.listdir(target)) - sources.keys():
            remove_entry(target, name)
        old, new = self.manifest.get(level.path, {}), dict[str, CopiedFile | None]()
        for name, source in sources.items():
            self.bytes_before += source.status.st_blocks * 512
            try:
                if stat.S_ISDIR(source.status.st_mode):
                    make_folder(target, name, source.status.st_mode)
                    with level.below(name, source) as below, open_subfolder(target, name) as inner:
                        self._sync(below, inner)
                    new[name] = None
                else:
                    new[name] = _sync_file(target, name, source, level.stamp(source), old.get(name))
            except (FileNotFoundError, NotADirectoryError, PermissionError):
                remove_entry(target, name)  # It has just gone, or the owner cannot read it either.
        self.manifest[level.path] = new


@lru_cache(maxsize=16)
def _load_manifest(copy: str) -> CopyManifest:
    """Returns what is known of one copy. A file that is not listed there is copied again."""
    return {}


def _sync_file(
    target: int, name: str, source: LayerEntry, theirs: Stamp | None, old: CopiedFile | None
) -> CopiedFile:
    present = stat_entry(target, name)
    if theirs and old and present and old == CopiedFile(theirs, stamp(present)):
        return old
    remove_entry(target, name)
    return CopiedFile(theirs, copy_entry(source.folder, target, name, source.status))


@contextmanager
def open_layers(scan: Scan | None, layers: Sequence[Path]) -> Iterator[MergedFolder]:
    with ExitStack() as stack:
        roots = [stack.enter_context(closing(Root(str(layer)))).descriptor for layer in layers]
        project = stack.enter_context(scan.project.folder()) if scan else None
        yield MergedFolder(scan, "", roots, project, time.time_ns() - SETTLED_NS)


def copy_entry(source: int, target: int, name: str, status: os.stat_result) -> Stamp:
    """Copies a file or a symlink, following and replacing nothing. Returns the copy's stamp."""
    if stat.S_ISLNK(status.st_mode):
        os.symlink(os.readlink(name, dir_fd=source), name, dir_fd=target)
    else:
        _copy_file(source, target, name, status)
    return stamp(os.lstat(name, dir_fd=target))


def _copy_file(source: int, target: int, name: str, status: os.stat_result) -> None:
    with open_regular(source, name) as original:
        descriptor = os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=target)
        with os.fdopen(descriptor, "wb") as copy:
            shutil.copyfileobj(original, copy)
            copy.flush()
            os.fchmod(descriptor, status.st_mode & 0o777)
            os.utime(descriptor, ns=(status.st_atime_ns, status.st_mtime_ns))


def stamp(status: os.stat_result) -> Stamp:
    return (status.st_ino, status.st_size, status.st_mode, status.st_mtime_ns, status.st_ctime_ns)


def await_next_tick(folder: int) -> int:
    """Returns a change time that is earlier than that of anything written from now on."""
    os.utime(folder)
    last = os.fstat(folder).st_ctime_ns
    os.utime(folder)
    while os.fstat(folder).st_ctime_ns == last:
        time.sleep(0.001)
        os.utime(folder)
    return last


def find_changes(copy: Root, manifest: CopyManifest) -> list[FileChange]:
    """Compares a copy with its manifest. A folder comes before its entries, if any changed."""
    return collect_changes(_compare_folder(copy, manifest, "", copy.descriptor))


def _compare_folder(
    copy: Root, manifest: CopyManifest, path: str, folder: int
) -> Iterator[FileChange]:
    # A folder that is changing can list a name twice.
    known, names = manifest.get(path, {}), dict.fromkeys(os.listdir(folder))
    for name in known.keys() - names.keys():
        yield FileChange(join_path(path, name), FileKind.MISSING)
    for name in names:
        status, copied = stat_entry(folder, name), known.get(name)
        if status and copied and copied.copy == stamp(status):
            continue
        with unless_moved():
            change = read_change(copy, folder, join_path(path, name))
            if change.kind is not FileKind.DIR or path.count("/") >= MAX_DEPTH:
                yield change
                continue
            with open_subfolder(folder, name) as inner:
                inside = _compare_folder(copy, manifest, change.path, inner)
                first = next(inside, None)
                if first or copied or name not in known:
                    yield change
                if first:
                    yield first
                    yield from inside
