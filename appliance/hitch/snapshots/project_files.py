"""Keeps one project's layers current, and fills its working copies from them."""

import os
import secrets
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Protocol, runtime_checkable

from hitch.common.errors import Code, HitchError
from hitch.common.locations import LAYERS
from hitch.git.filtered.build import HistoryNote
from hitch.git.filtered.cache import FilteredRepository, RepositoryCache
from hitch.launcher.protocol import ProjectStore
from hitch.snapshots.build_output import build_output_layer
from hitch.snapshots.disk import size_of
from hitch.snapshots.layers import Layer, LayeredCopy, LayerStack
from hitch.snapshots.snapshot import Snapshot, SnapshotFile
from hitch.workspace.paths import WorkspacePath
from hitch.workspace.registry import Workspace
from hitch.workspace.scanning import Scan

# Nothing here outlasts the bridge, so no crash can leave a snapshot wrong.
SNAPSHOTS = LAYERS / "snapshots"
# The filtered repositories take long to build, so they do outlast it, while they are used.
REPOSITORIES = LAYERS / "repositories"
REPOSITORY_DAYS = 30

_FOLDERS_AT_ONCE = 100


@dataclass(frozen=True)
class CopyContents:
    """What a working copy holds, besides the filtered repository."""

    dependencies: Sequence[Layer] = ()
    # Layers to use in place of the project's files and its build output.
    replacement: Sequence[Layer] = ()
    has_output: bool = True
    # Layers that show only where the project has nothing.
    generated_sources: Sequence[Layer] = ()


@dataclass(frozen=True)
class SentRepository:
    """A project's .git, as its sandboxes get it."""

    repository: FilteredRepository
    layers: Sequence[Layer]
    # It rises when policy starts to hide something that the history had.
    hidden_count: int


@runtime_checkable
class HasOwnRepository(Protocol):
    """A draft keeps the .git for its sandboxes itself."""

    def describe_repository(self) -> SentRepository: ...


@dataclass(frozen=True)
class FilledCopy:
    """What a working copy was given."""

    scan: Scan
    repository: FilteredRepository
    stack: LayerStack
    # If the project's count differs from this, policy now hides something that was in the copy.
    hidden_count: int


@dataclass(frozen=True)
class FrozenFiles:
    """A project's permitted files and whole filtered history, for as long as they hold still."""

    scan: Scan
    snapshot: Path
    # The state of each file and symlink in it.
    files: Iterable[tuple[str, SnapshotFile]]
    repository: FilteredRepository
    repository_layer: Path


class _FilteredSource:
    """Keeps the filtered repository of one of the owner's projects current."""

    def __init__(self, workspace: Workspace, store: ProjectStore) -> None:
        folder = REPOSITORIES / f"{workspace.id}-{store.folder.name}"
        self.cache = RepositoryCache(workspace, folder)
        folder.touch()
        self._repository, self._version = FilteredRepository(), 0
        self._rules_digest: str | None = None
        self._hidden_count = 0

    def update(self, scan: Scan) -> SentRepository:
        before, now = self._repository, self.cache.update(scan)
        if now is not before:
            self._version += 1
            hides_more = not now.hidden_in_history <= before.hidden_in_history
            self._hidden_count += hides_more and self._rules_digest != scan.rules_digest
        self._repository, self._rules_digest = now, scan.rules_digest
        layer = Layer(self.cache.layer, now.roots, self._version)
        return SentRepository(now, [layer], self._hidden_count)


class ProjectFiles:
    """Any thread may call it."""

    def __init__(self, workspace: Workspace, project: WorkspacePath) -> None:
        self.store = ProjectStore(project.location)
        self.output = build_output_layer(self.store)
        # How long it took to fill the last new copy.
        self.fill_seconds = 0.0
        self._snapshot = Snapshot(workspace, project, SNAPSHOTS / secrets.token_hex(8))
        self._git = (
            workspace
            if isinstance(workspace, HasOwnRepository)
            else _FilteredSource(workspace, self.store)
        )
        # The paths at which the build output has yet to be compared with the host's files.
        self._unreconciled = {""}
        self._lock = threading.RLock()
        self._copies: set[LayeredCopy] = set()
        self.output.listeners.add(self._mark_stale)

    def fill(self, copy: LayeredCopy, contents: CopyContents, poll: bool = True) -> FilledCopy:
        """Makes `copy` hold the project as it is now. No command may be running in it."""
        if copy not in self._copies:
            with self._lock:
                stack = self._update(contents, poll).stack
                self._copies.add(copy)
            # This may take long, so other commands go on meanwhile. What they change is marked as
            # stale, and is put right below.
            started, poll = time.monotonic(), False
            copy.reset(stack)
            self.fill_seconds = time.monotonic() - started
        with self._lock, self.output.lock:
            filled = self._update(contents, poll)
            copy.reset(filled.stack)
            return filled

    @contextmanager
    def update(self, contents: CopyContents, poll: bool) -> Iterator[FilledCopy]:
        """Updates the layers, and holds them still while the caller sends changes to a copy."""
        with self._lock, self.output.lock:
            yield self._update(contents, poll)

    def check_rules(self) -> FilledCopy:
        """Updates the layers as far as is needed to know what policy hides now."""
        with self._lock, self.output.lock:
            self._snapshot.poll_for_rules()
            return self._update(CopyContents(), poll=False)

    @contextmanager
    def freeze(self, seconds: float) -> Iterator[FrozenFiles]:
        """Updates the files and holds them still. It waits so long for the whole history."""
        deadline = time.monotonic() + seconds
        while True:
            with self.update(CopyContents(), poll=True) as now:
                if now.repository.note != HistoryNote.BUILDING:
                    files, layer = self._snapshot.list_files(), now.stack.layers[0].folder
                    yield FrozenFiles(now.scan, self._snapshot.folder, files, now.repository, layer)
                    return
            if time.monotonic() > deadline:
                raise history_not_ready_error()
            time.sleep(0.2)

    def set_times(self, times: Iterable[tuple[str, str, int]]) -> None:
        """Gives files the times that a command gave them. Each is a path, a SHA-256 and a time."""
        with self._lock:
            for path, sha256, mtime_ns in times:
                self._snapshot.set_time(path, sha256, mtime_ns)

    def look_for_missed_changes(self) -> None:
        """Polls the whole project, a few folders at a time so that no command waits for it."""
        with self._lock:
            folders, left_out = iter(list(self._snapshot.files)), dict(self._snapshot.left_out)
        while some := list(islice(folders, _FOLDERS_AT_ONCE)):
            with self._lock:
                self._snapshot.poll(some)
            time.sleep(0.01)
        # Nothing watches a folder that is left out, and it may have shrunk.
        for path, entry in left_out.items():
            if os.path.isdir(folder := Path(self.store.project, path)):
                entry.size = min(entry.size, size_of(folder))

    def wait_for_history(self) -> None:
        """Waits until the filtered repository is no longer shallow for lack of time."""
        if isinstance(self._git, _FilteredSource):
            self._git.cache.wait()

    def remove_copy(self, copy: LayeredCopy) -> None:
        self._copies.discard(copy)

    def close(self) -> Path:
        """Returns the snapshot's folder, for the caller to remove."""
        with self._lock:
            self.output.listeners.discard(self._mark_stale)
            if isinstance(self._git, _FilteredSource):
                self._git.cache.close()
            self._snapshot.close()
        return self._snapshot.folder

    def _update(self, contents: CopyContents, poll: bool) -> FilledCopy:
        try:
            scan = self._snapshot.update(poll)
        finally:
            self._mark_stale(self._snapshot.changed)
            self._unreconciled |= self._snapshot.changed
            self._snapshot.changed.clear()
        self.output.reconcile(scan, self._unreconciled)
        self._unreconciled = set()
        git = self._git
        sent = git.update(scan) if isinstance(git, _FilteredSource) else git.describe_repository()
        hidden_count = self._snapshot.hidden_count + sent.hidden_count
        return FilledCopy(scan, sent.repository, self._stack(sent, contents), hidden_count)

    def _stack(self, git: SentRepository, contents: CopyContents) -> LayerStack:
        above = (*git.layers, *contents.dependencies)
        if contents.replacement:
            return LayerStack((*above, *contents.replacement, *contents.generated_sources), {})
        output = [Layer(self.output.folder)] if contents.has_output else []
        layers = (*above, *output, Layer(self._snapshot.folder), *contents.generated_sources)
        return LayerStack(layers, self._snapshot.files)

    def _mark_stale(self, paths: Iterable[str]) -> None:
        for copy in list(self._copies):
            copy.mark_stale(paths)


def history_not_ready_error() -> HitchError:
    message = "hitch is still preparing this project's git history."
    return HitchError(Code.BUSY, message, "Try again in a minute.")


def collect_leftovers() -> list[Path]:
    """Returns the folders that a new bridge has no use for, for the caller to remove."""
    oldest = time.time() - REPOSITORY_DAYS * 24 * 3600
    SNAPSHOTS.mkdir(exist_ok=True)
    for cache in REPOSITORIES.glob("*"):
        if cache.stat().st_mtime < oldest:
            cache.rename(SNAPSHOTS / secrets.token_hex(8))  # A command may soon want its name.
    return list(SNAPSHOTS.iterdir())
