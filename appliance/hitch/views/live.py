"""The copy view for a process that keeps running, and can swap any entry for another at any moment.

So no change is judged in place: it is first captured, in a folder that the sandbox cannot reach.
Every step is by descriptor and follows no symlink. That rules out `tree.remove_entry` and
`tree.make_folder` in the copy itself, since they may hand a path to `chmod -R`.
"""

import errno
import os
import stat
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from hitch.common.errors import Code, HitchError
from hitch.launcher.containers.spec import MB
from hitch.views.copy import (
    CopiedFile,
    CopyManifest,
    CopyView,
    LayerEntry,
    MergedFolder,
    Stamp,
    await_next_tick,
    copy_entry,
    find_changes,
    open_layers,
    stamp,
)
from hitch.views.file_changes import FileChange, read_change
from hitch.views.tree import open_or_make_folder, open_subfolder, unless_moved
from hitch.workspace.changeset import hash_stream
from hitch.workspace.paths import MAX_DEPTH
from hitch.workspace.root import FileKind, Root, open_regular, stat_entry
from hitch.workspace.scanning import Scan, join_path


class LiveCopyView:
    def __init__(self, fresh: CopyView) -> None:
        """Takes over a fresh copy. It must be called before the process starts."""
        self._copy = fresh.written
        self._manifest = {path: dict(entries) for path, entries in fresh.manifest.items()}
        for path, entries in self._manifest.items():
            for name, copied in entries.items():
                if copied and not copied.source:
                    with self._copy.folder(path.split("/") if path else ()) as folder:
                        entries[name] = replace(copied, content=_fingerprint(folder, name))

    def read_changes(self) -> list[FileChange]:
        return find_changes(self._copy, self._manifest)

    def capture(
        self, untrusted: Sequence[FileChange], into: Root, limit_mb: int
    ) -> Iterator[FileChange]:
        """Yields the changes with their contents copied to `into`, skipping any that has moved."""
        settled_ns, size = await_next_tick(into.descriptor), 0
        for change in untrusted:
            with unless_moved():
                yield self._capture_entry(change, into, settled_ns)
            # This counts length, not blocks: the copy of a sparse file is not sparse.
            size += status.st_size if (status := into.lstat(change.path.split("/"))) else 0
            if size > limit_mb * MB:
                message = f"The changes are over sandbox.disk_mb={limit_mb}, and none was kept."
                raise HitchError(Code.TOO_LARGE, message, "Write less at once.")

    def refresh(self, scan: Scan, layers: Sequence[Path], staging: Root) -> None:
        """Copies in each file in which the layers differ from what was last copied or captured.

        That takes back what was withheld. Any other file is left alone, as it may be open.
        """
        manifest: CopyManifest = {}
        self._staging = staging.descriptor
        with open_layers(scan, layers) as level:
            self._refresh(level, self._copy.descriptor, self._manifest[""], manifest)
        self._manifest = manifest
        await_next_tick(self._copy.descriptor)

    def _capture_entry(self, change: FileChange, into: Root, settled_ns: int) -> FileChange:
        *above, name = parts = change.path.split("/")
        if change.kind is FileKind.DIR:
            with open_or_make_folder(into, self._copy, parts):
                self._entries(parts)
            return change
        with open_or_make_folder(into, self._copy, above) as target:
            if change.kind is FileKind.MISSING:
                self._entries(above).pop(name, None)
            elif change.kind is FileKind.SPECIAL:
                self._entries(above)[name] = CopiedFile(None, None)
            else:
                with self._copy.folder(above) as source:
                    status = os.lstat(name, dir_fd=source)
                    copy_entry(source, target, name, status)
                change = read_change(into, target, change.path)
                ours = stamp(status) if status.st_ctime_ns <= settled_ns else None
                self._entries(above)[name] = CopiedFile(None, ours, _fingerprint(target, name))
        return change

    def _entries(self, parts: Sequence[str]) -> dict[str, CopiedFile | None]:
        """Returns a folder's entries in the manifest, and records that it is a folder."""
        path = ""
        for name in parts:
            siblings, path = self._manifest[path], join_path(path, name)
            if not _is_folder(siblings, name):
                siblings[name], self._manifest[path] = None, {}
        return self._manifest[path]

    def _refresh(
        self,
        level: MergedFolder,
        target: int,
        old: Mapping[str, CopiedFile | None],
        manifest: CopyManifest,
    ) -> None:
        sources, new = level.sources(), manifest.setdefault(level.path, {})
        for name in old.keys() - sources.keys():
            _discard(target, name)
        for name, source in sources.items():
            try:
                if not stat.S_ISDIR(source.status.st_mode):
                    theirs = level.stamp(source)
                    new[name] = _refresh_file(
                        self._staging, target, name, source, theirs, old.get(name)
                    )
                    continue
                if FileKind.of(stat_entry(target, name)) is not FileKind.DIR:
                    _discard(target, name)
                    os.mkdir(name, source.status.st_mode & 0o777 | 0o700, dir_fd=target)
                with level.below(name, source) as below, open_subfolder(target, name) as inner:
                    known = self._manifest[below.path] if _is_folder(old, name) else {}
                    self._refresh(below, inner, known, manifest)
                new[name] = None
            except (FileNotFoundError, NotADirectoryError, PermissionError):
                _discard(target, name)  # It has just gone, or the owner cannot read it either.


def _is_folder(entries: Mapping[str, CopiedFile | None], name: str) -> bool:
    return name in entries and entries[name] is None


def _refresh_file(
    staging: int,
    target: int,
    name: str,
    source: LayerEntry,
    theirs: Stamp | None,
    old: CopiedFile | None,
) -> CopiedFile:
    if old and theirs and old.source == theirs:
        return old
    content = _fingerprint(source.folder, name)
    if old and old.content == content:
        return replace(old, source=theirs)
    # It is replaced in one step, or the process could take the name in between.
    copy_entry(source.folder, staging, name, source.status)
    if FileKind.of(stat_entry(target, name)) is FileKind.DIR:
        _discard(target, name)
    os.rename(name, name, src_dir_fd=staging, dst_dir_fd=target)
    return CopiedFile(theirs, stamp(os.lstat(name, dir_fd=target)), content)


def _fingerprint(folder: int, name: str) -> str:
    mode = os.lstat(name, dir_fd=folder).st_mode
    if stat.S_ISLNK(mode):
        return f"-> {os.readlink(name, dir_fd=folder)}"
    with open_regular(folder, name) as stream:
        return f"{mode & 0o777:o} {hash_stream(stream)}"


def _discard(folder: int, name: str, depth: int = 0) -> None:
    with suppress(FileNotFoundError):
        if FileKind.of(stat_entry(folder, name)) is not FileKind.DIR:
            os.unlink(name, dir_fd=folder)
            return
        if depth > MAX_DEPTH:
            raise OSError(errno.ENAMETOOLONG, f"a folder is over {MAX_DEPTH} deep")
        os.chmod(name, 0o700, dir_fd=folder, follow_symlinks=False)
        with open_subfolder(folder, name) as inner:
            for entry in os.listdir(inner):
                _discard(inner, entry, depth + 1)
        os.rmdir(name, dir_fd=folder)
