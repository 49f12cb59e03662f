"""The layer that keeps a project's build output from one command to the next, off the host.

The owner can export a part of it to the host, through the gate.
"""

import os
import stat
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from functools import cache
from itertools import chain
from typing import Literal

from pydantic import ValidationError

from hitch.common.errors import Code, HitchError
from hitch.common.files import write_atomically
from hitch.common.values import Value
from hitch.gate.apply import Gate
from hitch.gate.journal import JournalRecord
from hitch.launcher.containers.spec import MB
from hitch.launcher.protocol import ProjectStore
from hitch.snapshots.disk import size_of
from hitch.snapshots.file_changes import UntrustedChange, folders_above, is_within
from hitch.snapshots.manifest import CopyManifest, PathTree, make_path_tree
from hitch.snapshots.rule_changes import have_rules_changed
from hitch.snapshots.size_limit import size_on_disk
from hitch.snapshots.tree import (
    open_or_make_folder,
    open_subfolder,
    remove_entry,
    store_entry,
)
from hitch.workspace.changeset import Change, FileContent, Override
from hitch.workspace.paths import WorkspacePath, join_path
from hitch.workspace.projects import project_of
from hitch.workspace.registry import Workspace
from hitch.workspace.root import FileKind, Root, stat_entry
from hitch.workspace.scanning import Scan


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
        self.folder = store.output
        self._file = store.folder / "output.json"
        self.lock = threading.RLock()
        # Each is told the paths at which the layer has changed.
        self.listeners: set[Callable[[Iterable[str]], None]] = set()
        try:
            self._index = _OutputIndex.model_validate_json(self._file.read_bytes())
        except (FileNotFoundError, ValidationError):
            self._index = _OutputIndex()  # It matches no rules, so the layer starts afresh.

    @contextmanager
    def open(self) -> Iterator[Root]:
        with self.lock:
            self.folder.mkdir(parents=True, exist_ok=True)
            with closing(Root(str(self.folder))) as root:
                yield root

    def clear(self) -> None:
        with self.open() as root, self._announce([""]):
            for name in os.listdir(root.descriptor):
                remove_entry(root.descriptor, name)
            self._save(shared=frozenset(), size=0)

    def reconcile(self, scan: Scan, changed: Iterable[str]) -> None:
        """Drops the output that newer rules, or the host's changes at `changed`, have outdated."""
        with self.lock:
            if have_rules_changed(self._index.rules_digest, scan):
                self.clear()
            self._save(rules_digest=scan.rules_digest)
            if (tree := make_path_tree(changed)) != {}:
                shared, removed = set(self._index.shared), list[str]()
                with self.open() as root, self._announce(removed):
                    self._reconcile(scan, "", root.descriptor, tree, shared, removed)
                self._save(shared=frozenset(p for p in shared if os.fsdecode(p) in scan.folders))

    def keep(
        self,
        scan: Scan,
        untrusted: Sequence[UntrustedChange],
        output: Sequence[UntrustedChange],
        limit_mb: int,
    ) -> bool:
        """Copies `output` in, and removes whatever any change has replaced.

        If the layer would outgrow its limit, it is emptied instead, and the result is False.
        """
        with self.open() as root:
            if self._index.rules_digest != scan.rules_digest:
                return True
            replaced = [change.path for change in untrusted if change.kind is not FileKind.DIR]
            removed = {change.path for change in untrusted if change.kind is FileKind.MISSING}
            with self._announce([*replaced, *_list_empty_folders(output)]):
                for path in replaced:
                    _discard(root, path)
                if not self._reserve(output, limit_mb * MB):
                    self.clear()
                    return False
                made = folders_above(change.path for change in output)
                shared = {os.fsencode(folder) for folder in made if folder in scan.folders}
                self._save(shared=self._index.shared | shared)
                for change in output:
                    if change.path.rpartition("/")[0] not in removed:
                        _add(root, scan, change)
        return True

    def _reserve(self, output: Sequence[UntrustedChange], limit: int) -> bool:
        size = sum(
            size_on_disk(e.content.size) for e in output if isinstance(e.content, FileContent)
        )
        if self._index.size + size > limit:
            self._save(size=size_of(self.folder))
        self._save(size=self._index.size + size)
        return self._index.size <= limit

    def _reconcile(
        self,
        scan: Scan,
        path: str,
        folder: int,
        wanted: PathTree | None,
        shared: set[bytes],
        removed: list[str],
    ) -> None:
        project = scan.project
        for name, below in (wanted or dict.fromkeys(os.listdir(folder))).items():
            if not (ours := stat_entry(folder, name)):
                continue
            inner, kind = join_path(path, name), FileKind.of(ours)
            theirs = scan.kind(inner)
            if kind is theirs is FileKind.DIR:
                shared.add(os.fsencode(inner))
                # A cache checks itself against its source, and may be large.
                if not project.rules.caches.decides(project.prefix + inner, True):
                    with open_subfolder(folder, name) as subfolder:
                        self._reconcile(scan, inner, subfolder, below, shared, removed)
                continue
            if theirs is FileKind.MISSING:
                is_outdated = kind is FileKind.SPECIAL or os.fsencode(inner) in shared
            else:
                is_outdated = _has_host_changed(scan, inner, since_ns=ours.st_ctime_ns)
            if is_outdated:
                removed.append(inner)
                remove_entry(folder, name)

    @contextmanager
    def _announce(self, paths: Sequence[str]) -> Iterator[None]:
        """Tells the listeners afterwards, also if the change fails halfway."""
        try:
            yield
        finally:
            for listener in list(self.listeners):
                listener(paths)

    def _save(self, **changes: object) -> None:
        if any(getattr(self._index, name) != value for name, value in changes.items()):
            index = self._index.model_copy(update=changes)
            self._file.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(self._file, index.model_dump_json(), sync=False)
            self._index = index


def _has_host_changed(scan: Scan, path: str, since_ns: int) -> bool:
    """Returns whether the host's entry, or any inside it, has changed."""
    project, paths = scan.project, chain([path], scan.below(path))
    found = (project.root.lstat((*project.parts, *each.split("/"))) for each in paths)
    return any(status and status.st_ctime_ns >= since_ns for status in found)


def _list_empty_folders(output: Sequence[UntrustedChange]) -> set[str]:
    folders = {change.path for change in output if change.kind is FileKind.DIR}
    return folders - {change.path.rpartition("/")[0] for change in output}


def _discard(root: Root, path: str) -> None:
    *above, name = path.split("/")
    with suppress(FileNotFoundError, NotADirectoryError), root.folder(above) as folder:
        remove_entry(folder, name)


def _add(root: Root, scan: Scan, change: UntrustedChange) -> None:
    if change.kind is FileKind.MISSING and scan.kind(change.path) is FileKind.MISSING:
        return
    *above, name = change.path.split("/")
    with open_or_make_folder(root, above) as folder:
        if change.content:
            store_entry(folder, name, change.content)
        else:
            # The host's own ignored file stays, but later commands do not see it.
            os.mknod(name, stat.S_IFCHR, 0, dir_fd=folder)


def export_build_output(
    gate: Gate, workspace: Workspace, source: WorkspacePath
) -> JournalRecord | None:
    project = project_of(source)
    with build_output_layer(ProjectStore(project.location)).open() as layer, gate.exclusive():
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


def _read_output(layer: Root, parts: tuple[str, ...]) -> list[UntrustedChange]:
    """Returns all that the layer holds at and below a path."""
    path = "/".join(parts)
    found = CopyManifest(layer).find_changes([parts[0] if parts else ""], frozenset())
    return [change for change in found if not path or is_within(change.path, {path})]


def _resolve_in_project(project: WorkspacePath, change: UntrustedChange) -> WorkspacePath:
    return project.descend(change.path + "/" * (change.kind is FileKind.DIR))
