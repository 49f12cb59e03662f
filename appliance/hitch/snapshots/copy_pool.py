"""Hands out an instance's working copies, and gives their disk back when they go unused.

A copy stays with its project between commands, so the next command finds it nearly current.
"""

import logging
import math
import threading
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path

from hitch.common.errors import Code, HitchError
from hitch.common.files import remove_tree
from hitch.snapshots.project_files import CopyContents, ProjectFiles, collect_leftovers
from hitch.snapshots.tree import empty_folder
from hitch.snapshots.working_copy import WorkingCopy
from hitch.workspace.paths import WorkspacePath
from hitch.workspace.registry import Workspace
from hitch.workspace.scanning import Scan

# So many projects keep a snapshot and a copy while nothing runs in them, for so long.
KEPT_PROJECTS = 4
KEPT_HOURS = 12
# A project's further copies, made for commands that ran side by side, are kept for this long.
SPARE_MINUTES = 10
# After so long without a command, a project is polled once for changes that sent no event.
IDLE_SECONDS = 30
WAIT_SECONDS = 40

_HOUSEKEEPING_SECONDS = 10

log = logging.getLogger("hitch.snapshots")

_ProjectKey = tuple[str, tuple[str, ...]]


class _CopyState(Enum):
    IDLE = auto()
    IN_USE = auto()
    # It is being reset or emptied, and will soon be idle.
    CLEANING = auto()


@dataclass(eq=False)
class _PoolEntry:
    folder: Path
    state: _CopyState = _CopyState.IDLE
    # Its project, and what is known of its content. With None it holds nothing of use.
    key: _ProjectKey | None = None
    copy: WorkingCopy | None = None
    used_at: float = 0.0


@dataclass(frozen=True)
class ReservedCopy:
    """One working copy, which only its holder may use."""

    number: int
    files: ProjectFiles
    _entry: _PoolEntry

    def open(self) -> WorkingCopy:
        """Returns the copy, emptied first if it served another project.

        Call it only with a lease, which proves that no earlier command is still running in it.
        """
        if not self._entry.copy:
            empty_folder(self._entry.folder)
            self._entry.copy = WorkingCopy(self._entry.folder)
        return self._entry.copy


class CopyPool:
    def __init__(self, folders: Sequence[Path]) -> None:
        self._entries = [_PoolEntry(folder) for folder in folders]
        self._projects: dict[_ProjectKey, ProjectFiles] = {}
        self._changed = threading.Condition()
        self._waiting: list[_ProjectKey] = []
        self._unpolled: set[_ProjectKey] = set()
        # How many callers are using each project's files without a copy, and when one last did.
        self._borrowers = Counter[_ProjectKey]()
        self._borrowed_at: dict[_ProjectKey, float] = {}

    def start(self) -> None:
        """Removes what the last bridge left and starts the housekeeping, in the background."""
        used = [entry for entry in self._entries if _holds_anything(entry.folder)]
        for entry in used:
            entry.state = _CopyState.CLEANING
        arguments = (used, collect_leftovers())
        threading.Thread(target=self._keep_house, args=arguments, daemon=True).start()

    def take(self, workspace: Workspace, project: WorkspacePath) -> ReservedCopy:
        key, asked_at = (workspace.root.path, project.parts), time.monotonic()
        with self._changed:
            self._waiting.append(key)
            self._changed.notify_all()
            try:
                while not (entry := self._choose(key, time.monotonic() - asked_at)):
                    if time.monotonic() - asked_at > WAIT_SECONDS:
                        message = f"All {len(self._entries)} working copies are in use."
                        raise HitchError(Code.BUSY, message, "Wait for a job, or stop one.")
                    self._changed.wait(0.05)
            finally:
                self._waiting.remove(key)
            if key not in self._projects:
                self._projects[key] = ProjectFiles(workspace, project)
            if entry.key != key:
                self._detach(entry)
            entry.key, entry.state = key, _CopyState.IN_USE
            return ReservedCopy(self._entries.index(entry), self._projects[key], entry)

    @contextmanager
    def borrow(
        self, workspace: Workspace, project: WorkspacePath, keep: bool = True
    ) -> Iterator[ProjectFiles]:
        """Yields a project's files, for a draft or a pod. With `keep`, they stay for a while."""
        key = (workspace.root.path, project.parts)
        with self._changed:
            if key not in self._projects:
                self._projects[key] = ProjectFiles(workspace, project)
            files = self._projects[key]
            self._borrowers[key] += 1
        try:
            yield files
        finally:
            with self._changed:
                self._borrowers[key] -= 1
                self._borrowed_at[key] = time.monotonic() if keep else -math.inf
            if not keep:
                self.reclaim()

    def is_in_use(self, workspace: Workspace) -> bool:
        with self._changed:
            is_lent = any(root == workspace.root.path for root, _ in +self._borrowers)
            return is_lent or any(
                e.state is _CopyState.IN_USE for e in self._list_entries(workspace)
            )

    def expire(self, workspace: Workspace) -> None:
        """Has the next housekeeping empty the copies of a draft that is gone."""
        with self._changed:
            for entry in self._list_entries(workspace):
                entry.used_at = -math.inf

    def _list_entries(self, workspace: Workspace) -> list[_PoolEntry]:
        return [e for e in self._entries if e.key and e.key[0] == workspace.root.path]

    def fill_other(
        self,
        copy: WorkingCopy,
        workspace: Workspace,
        project: WorkspacePath,
        contents: CopyContents,
    ) -> Scan:
        """Fills a copy that is not the pool's, once, and with the whole history."""
        reserved = self.take(workspace, project)  # This keeps the snapshot from being reclaimed.
        try:
            reserved.files.fill(copy, contents)
            # A build may work out a version from the tags.
            reserved.files.wait_for_history()
            return reserved.files.fill(copy, contents).scan
        finally:
            reserved.files.remove_copy(copy)
            self.give_back(reserved)

    def start_cleaning(self, reserved: ReservedCopy) -> None:
        """Says that the copy will soon be given back, so that it is worth waiting for."""
        with self._changed:
            reserved._entry.state = _CopyState.CLEANING

    def is_wanted(self, reserved: ReservedCopy) -> bool:
        """Returns whether a command waits for this copy."""
        with self._changed:
            return reserved._entry.key in self._waiting

    def wait_until_wanted(self, reserved: ReservedCopy, seconds: float) -> None:
        with self._changed:
            self._changed.wait_for(lambda: self.is_wanted(reserved), seconds)

    def has_spare(self, reserved: ReservedCopy) -> bool:
        return sum(entry.key == reserved._entry.key for entry in self._entries) > 1

    def give_back(self, reserved: ReservedCopy, keep: bool = True) -> None:
        with self._changed:
            entry = reserved._entry
            entry.state, entry.used_at = _CopyState.IDLE, time.monotonic()
            self._unpolled.update([entry.key] if entry.key else ())
            if not keep:
                self._detach(entry)
            self._changed.notify_all()

    def reclaim(self) -> None:
        """Empties the copies that have gone unused, and removes the snapshots that have no copy."""
        with self._changed:
            expired = self._find_expired()
            for entry in expired:
                self._detach(entry)
                entry.state = _CopyState.CLEANING
            since = time.monotonic() - SPARE_MINUTES * 60
            self._borrowed_at = {key: at for key, at in self._borrowed_at.items() if at > since}
            borrowed = {*+self._borrowers, *self._borrowed_at}
            unused = self._projects.keys() - {entry.key for entry in self._entries} - borrowed
            self._unpolled -= unused
            # Under the lock, or a new command could open the same project's repository cache.
            closed = [self._projects.pop(key).close() for key in unused]
        remove_tree(*closed)
        self._empty(expired)

    def _choose(self, key: _ProjectKey, waited_seconds: float) -> _PoolEntry | None:
        """Returns the copy to take now, or None if it is better to wait."""
        own = [entry for entry in self._entries if entry.key == key]
        if idle := [entry for entry in own if entry.state is _CopyState.IDLE]:
            return max(idle, key=lambda entry: entry.used_at)
        # Another copy costs disk and time, so wait for as long as making one would take.
        if own and waited_seconds < self._projects[key].fill_seconds:
            return None
        cleaning = sum(entry.state is _CopyState.CLEANING for entry in own)
        if cleaning >= self._waiting.count(key) and waited_seconds < WAIT_SECONDS / 2:
            return None
        idle = [entry for entry in self._entries if entry.state is _CopyState.IDLE]
        return min(idle, key=lambda entry: entry.used_at if entry.key else 0, default=None)

    def _find_expired(self) -> list[_PoolEntry]:
        expired, kept, now = [], set[_ProjectKey](), time.monotonic()
        for entry in sorted(self._entries, key=lambda entry: entry.used_at, reverse=True):
            if entry.key and entry.state is _CopyState.IDLE:
                seconds = SPARE_MINUTES * 60 if entry.key in kept else KEPT_HOURS * 3600
                if now - entry.used_at > seconds or len(kept | {entry.key}) > KEPT_PROJECTS:
                    expired.append(entry)
                else:
                    kept.add(entry.key)
        return expired

    def _detach(self, entry: _PoolEntry) -> None:
        if entry.key and entry.copy:
            self._projects[entry.key].remove_copy(entry.copy)
            entry.copy.close()
        entry.key = entry.copy = None

    def _empty(self, entries: Sequence[_PoolEntry]) -> None:
        for entry in entries:
            try:
                empty_folder(entry.folder)
            except OSError as error:
                log.warning("A working copy could not be emptied: %s", error)
            with self._changed:
                entry.state = _CopyState.IDLE
                self._changed.notify_all()

    def _keep_house(self, used: Sequence[_PoolEntry], leftovers: Sequence[Path]) -> None:
        self._empty(used)
        remove_tree(*leftovers)
        while True:
            time.sleep(_HOUSEKEEPING_SECONDS)
            try:
                self.reclaim()
                self._poll_idle_projects()
            except Exception:
                log.exception("The housekeeping of the working copies failed")

    def _poll_idle_projects(self) -> None:
        with self._changed:
            since = time.monotonic() - IDLE_SECONDS
            idle = self._unpolled - {entry.key for entry in self._entries if entry.used_at > since}
            self._unpolled -= idle
            projects = [self._projects[key] for key in idle]
        for files in projects:
            files.look_for_missed_changes()


def _holds_anything(folder: Path) -> bool:
    try:
        return any(folder.iterdir())
    except OSError:
        return True
