"""The layer that keeps a project's build output from one command to the next, off the host.

The owner can export a part of it to the host, through the gate.
"""

import os
import stat
import threading
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from functools import cache
from typing import Literal

from pydantic import ValidationError

from hitch.common.errors import Code, HitchError
from hitch.common.files import write_atomically
from hitch.common.values import Value
from hitch.gate.apply import Gate
from hitch.gate.journal import JournalRecord
from hitch.launcher.containers.spec import MB
from hitch.launcher.protocol import ProjectStore
from hitch.views.disk import size_of
from hitch.views.file_changes import FileChange, folders_above, read_change, read_upper
from hitch.views.rule_changes import have_rules_changed
from hitch.views.tree import make_folder, open_or_make_folder, open_subfolder, remove_entry
from hitch.workspace.changeset import Change, FileContent, FolderContent, Override
from hitch.workspace.paths import WorkspacePath
from hitch.workspace.projects import project_of
from hitch.workspace.registry import Workspace
from hitch.workspace.root import FileKind, Root, stat_entry
from hitch.workspace.scanning import Scan, join_path


class _OutputIndex(Value):
    version: Literal[1] = 1
    # Output can hold a copy of any file that was permitted, so it goes when the rules change.
    rules_digest: str = ""
    # The layer's folders that the host has too. Each is removed when the host's is.
    shared: frozenset[bytes] = frozenset()
    # An upper bound on the layer's bytes.
    size: int = 0

    model_config = Value.model_config | {"ser_json_bytes": "hex", "val_json_bytes": "hex"}


@cache
def build_output_layer(store: ProjectStore) -> "BuildOutputLayer":
    return BuildOutputLayer(store)


class BuildOutputLayer:
    def __init__(self, store: ProjectStore) -> None:
        self._folder = store.output
        self._file = store.folder / "output.json"
        self._lock = threading.RLock()
        try:
            self._index = _OutputIndex.model_validate_json(self._file.read_bytes())
        except (FileNotFoundError, ValidationError):
            self._index = _OutputIndex()  # It matches no rules, so the layer starts afresh.

    @contextmanager
    def lock(self) -> Iterator[Root]:
        with self._lock:
            self._folder.mkdir(parents=True, exist_ok=True)
            with closing(Root(str(self._folder))) as root:
                yield root

    def clear(self) -> None:
        """Empties the layer. The folder itself stays, since waiting sandboxes have it mounted."""
        with self.lock() as root:
            for name in os.listdir(root.descriptor):
                remove_entry(root.descriptor, name)
            self._save(shared=frozenset(), size=0)

    def reconcile(self, scan: Scan) -> None:
        """Drops the output that newer rules, or newer files on the host, have made obsolete."""
        with self.lock() as root:
            if have_rules_changed(self._index.rules_digest, scan):
                self.clear()
            self._save(rules_digest=scan.rules_digest)
            shared: set[bytes] = set()
            self._reconcile(scan, "", root.descriptor, shared)
            self._save(shared=frozenset(shared))

    def keep(
        self,
        scan: Scan,
        written: Root,
        untrusted: Sequence[FileChange],
        output: Sequence[FileChange],
    ) -> None:
        """Moves `output` in from `written`, and removes whatever any change has replaced."""
        with self.lock() as root:
            if self._index.rules_digest != scan.rules_digest:
                return
            sizes = (e.content.size + 4096 for e in output if isinstance(e.content, FileContent))
            made = folders_above(each.path for each in output)
            shared = {os.fsencode(folder) for folder in made if folder in scan.folders}
            self._save(shared=self._index.shared | shared, size=self._index.size + sum(sizes))
            for change in untrusted:
                if change.kind is not FileKind.DIR or change.is_emptied:
                    _discard(root, change.path)
            for change in output:
                _add(root, scan, written, change)

    def trim(self, limit_mb: int) -> bool:
        """Empties a layer that has outgrown its limit, and returns whether it had."""
        with self._lock:
            if self._index.size > limit_mb * MB:
                self._save(size=size_of(self._folder))
            if is_over := self._index.size > limit_mb * MB:
                self.clear()
            return is_over

    def _reconcile(self, scan: Scan, path: str, folder: int, shared: set[bytes]) -> None:
        project = scan.project
        with os.scandir(folder) as entries:
            ours = {entry.name: FileKind.of_entry(entry) for entry in entries}
        for name, kind in ours.items():
            inner = join_path(path, name)
            theirs = scan.kind(inner)
            if kind is theirs is FileKind.DIR:
                shared.add(os.fsencode(inner))
                # A cache checks itself against its source, and may be large.
                if not project.rules.caches.decides(project.prefix + inner, True):
                    with open_subfolder(folder, name) as below:
                        self._reconcile(scan, inner, below, shared)
            elif theirs is FileKind.MISSING:
                if kind is FileKind.SPECIAL or os.fsencode(inner) in self._index.shared:
                    remove_entry(folder, name)
            elif _is_newer(project.root.lstat((*project.parts, *inner.split("/"))), folder, name):
                remove_entry(folder, name)

    def _save(self, **changes: object) -> None:
        index = self._index.model_copy(update=changes)
        if index != self._index:
            write_atomically(self._file, index.model_dump_json(), sync=False)
            self._index = index


def _is_newer(theirs: os.stat_result | None, folder: int, name: str) -> bool:
    ours = stat_entry(folder, name)
    return bool(theirs and ours and theirs.st_ctime_ns >= ours.st_ctime_ns)


def _discard(root: Root, path: str) -> None:
    *above, name = path.split("/")
    with suppress(FileNotFoundError, NotADirectoryError), root.folder(above) as folder:
        remove_entry(folder, name)


def _add(root: Root, scan: Scan, written: Root, change: FileChange) -> None:
    *above, name = change.path.split("/")
    if change.kind is FileKind.MISSING:
        # The host's own ignored file stays, but later commands do not see it. Nothing need be
        # hidden in a folder that the command removed.
        is_in_folder = FileKind.of(written.lstat(above)) is FileKind.DIR
        if scan.kind(change.path) is not FileKind.MISSING and is_in_folder:
            with open_or_make_folder(root, written, above) as folder:
                remove_entry(folder, name)
                os.mknod(name, stat.S_IFCHR, 0, dir_fd=folder)
        return
    with open_or_make_folder(root, written, above) as folder:
        if isinstance(change.content, FolderContent):
            make_folder(folder, name, change.content.mode)
        else:
            with written.folder(above) as source:
                os.rename(name, name, src_dir_fd=source, dst_dir_fd=folder)


def export_build_output(
    gate: Gate, workspace: Workspace, source: WorkspacePath
) -> JournalRecord | None:
    project = project_of(source)
    with build_output_layer(ProjectStore(project.location)).lock() as layer, gate.exclusive():
        changes = [
            Change(
                _resolve_in_project(project, change),
                change.content,
                waived=Override.TIER | Override.INSTALLED,
            )
            for change in _read_output(layer, source.parts[len(project.parts) :])
            if change.content
        ]
        if not changes:
            message = f"No command has left build output at {source}."
            hint = "Build it first, as in `hitch run -- make`. Only what git ignores is kept there."
            raise HitchError(Code.FILE_NOT_FOUND, message, hint)
        return gate.apply(workspace, changes, f"Export {source}"[:200])


def _read_output(layer: Root, parts: tuple[str, ...]) -> Iterator[FileChange]:
    kind, path = FileKind.of(layer.lstat(parts)), "/".join(parts)
    if parts and kind is not FileKind.MISSING:
        with layer.folder(parts[:-1]) as folder:
            yield read_change(layer, folder, path)
    if kind is FileKind.DIR:
        yield from read_upper(layer, path)


def _resolve_in_project(project: WorkspacePath, change: FileChange) -> WorkspacePath:
    return project.descend(change.path + "/" * (change.kind is FileKind.DIR))
