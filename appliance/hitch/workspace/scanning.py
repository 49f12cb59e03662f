"""Scans what a project holds right now, and finds which of it a command must not see."""

import hashlib
import threading
import time
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace

from hitch.common.errors import Code, HitchError
from hitch.policy.patterns import fold
from hitch.policy.rules import Rules
from hitch.workspace.folder_listing import RULE_FILES, FolderListing, list_folder
from hitch.workspace.paths import WorkspacePath, join_path
from hitch.workspace.root import FileKind
from hitch.workspace.watching import FolderWatcher, Stamp, is_settled, read_stamp

MAX_FOLDERS = 200_000


@dataclass(frozen=True)
class Scan:
    """Holds one scan's result. Later scans may share its contents.

    Paths are relative to the project, whose own path is "".
    """

    project: WorkspacePath
    # Every visible folder with its permitted entries. Those in `denied` are not visible either.
    folders: Mapping[str, Mapping[str, FileKind]]
    denied: frozenset[str]
    # Those of `denied` that no rule about names denies.
    hidden_for_content: frozenset[str]
    # `denied`, and the folders of dependencies that were installed for the host.
    hidden: frozenset[str]
    # What is permitted, but too large to copy for a command.
    left_out: frozenset[str]
    # The deny patterns in force anywhere in the project, as text.
    denials: frozenset[str]
    # A digest of `denials`.
    rules_digest: str

    def kind(self, path: str) -> FileKind:
        """Returns what a command finds at `path`."""
        if path in self.denied:
            return FileKind.MISSING
        folder, _, name = path.rpartition("/")
        return self.folders.get(folder, {}).get(name, FileKind.MISSING)

    def below(self, folder: str) -> Iterator[str]:
        """Yields every visible path below `folder`."""
        for name in self.folders.get(folder, ()):
            if self.kind(path := join_path(folder, name)) is not FileKind.MISSING:
                yield path
                yield from self.below(path)


class Scanner:
    """Scans one project, and lists a folder again only when it or its rules may have changed.

    With a watcher it learns that from events. Folders that send none are polled with `stat`.
    """

    def __init__(self, watcher: FolderWatcher | None = None) -> None:
        # The folders whose changes only `poll` can find.
        self.polled: set[str] = set()
        # For the caller to read and clear: the folders that were listed again or are gone, and the
        # files that events have named.
        self.changed_folders: set[str] = set()
        self.changed_files: set[str] = set()
        self._watcher = watcher
        self._lock = threading.Lock()
        self._last: Scan | None = None
        self._identity: tuple[str, int] | None = None
        self._stale = {""}
        self._too_large: set[str] = set()
        self._listings: dict[str, FolderListing] = {}
        self._visible: dict[str, Mapping[str, FileKind]] = {}
        # The few listings that hide something or bring rules, so that no step reads all of them.
        self._notable: dict[str, FolderListing] = {}
        # The folders that depend on each input, by its folded path.
        self._dependents: dict[str, set[str]] = {}
        # The stamps of the inputs that no event would report.
        self._polled_inputs: dict[str, Stamp | None] = {}
        # Those of each folder's other inputs. `poll` compares them, in case an event is missing.
        self._watched_inputs: dict[str, dict[str, Stamp | None]] = {}

    def scan(self, project: WorkspacePath) -> Scan:
        """Polls and rescans. Unlike the other methods, any thread may call it."""
        with self._lock:
            self.poll(project, self.polled)
            return self.rescan(project)

    def poll(self, project: WorkspacePath, folders: Iterable[str]) -> None:
        """Has the next `rescan` list those of `folders` that have changed, or whose inputs have."""
        root, prefix = project.root.descriptor, project.prefix
        for path in folders:
            listing = self._listings.get(path)
            if listing and listing.stamp != read_stamp(root, prefix + path or "."):
                self._stale.add(path)
            for location, stamp in self._watched_inputs.get(path, {}).items():
                if stamp != read_stamp(root, location):
                    self._stale.add(path)

    def rescan(self, project: WorkspacePath) -> Scan:
        """Returns the project as the events and the polls so far show it."""
        self._find_stale(project)
        pending, is_changed = sorted(self._stale, reverse=True), False
        while pending:
            if (path := pending.pop()) in self._stale:
                above, _, name = path.rpartition("/")
                if not path or self._visible.get(above, {}).get(name) is FileKind.DIR:
                    # An error leaves the folder stale, and no scan to hand out.
                    self._last, is_changed = None, True
                    subfolders = self._list(project, path)
                    self._stale.update(subfolders)
                    pending += subfolders
                self._stale.remove(path)
        if is_changed or not self._last:
            self._last = self._make_scan(project)
        return replace(self._last, project=project)

    def leave_out(self, paths: Iterable[str]) -> None:
        """Leaves these entries out of later scans, until they are gone or are taken back."""
        for path in paths:
            self._too_large.add(path)
            self._stale.add(path.rpartition("/")[0])

    def take_back(self, paths: Iterable[str]) -> None:
        for path in paths:
            self._too_large.discard(path)
            self._stale.add(path.rpartition("/")[0])

    def listed_inode(self, folder: str) -> int:
        """Returns the inode of the folder that was last listed under this path."""
        return self._listings[folder].inode

    def is_gone(self, path: str) -> bool:
        """Returns whether `path` counts as denied only because it could not be found to list."""
        return path in self._listings and self._listings[path].is_gone

    def is_input(self, project: WorkspacePath, path: str) -> bool:
        """Returns whether this file's content helps to decide what is hidden."""
        return fold(f"{project.location}/{path}") in self._dependents

    def _find_stale(self, project: WorkspacePath) -> None:
        status = project.stat()
        identity = (project.location, status.st_ino if status else 0)
        if identity != self._identity:
            self._identity = identity
            self._drop("")
        if "" not in self._listings or self._listings[""].outer_rules != _outer_rules(project):
            self._stale.add("")
        if self._watcher:
            self._read_events(self._watcher, project.location)
        for location, stamp in list(self._polled_inputs.items()):
            if stamp != read_stamp(project.root.descriptor, location):
                self._stale.update(self._dependents.get(fold(location), ()))
                del self._polled_inputs[location]

    def _read_events(self, watcher: FolderWatcher, location: str) -> None:
        if (events := watcher.read()) is None:
            self._stale.update(self._listings)
            return
        for path, is_folder, is_structural in events:
            self._stale.update(self._dependents.get(fold(f"{location}/{path}"), ()))
            if is_structural:
                self._stale.add(path.rpartition("/")[0])
            if not is_folder:
                self.changed_files.add(path)
            elif is_structural:
                self._drop(path)
            else:
                self._stale.add(path)

    def _list(self, project: WorkspacePath, path: str) -> list[str]:
        """Lists one folder. Returns its subfolders that are new, or whose rules have changed."""
        if len(self._listings) >= MAX_FOLDERS and path not in self._listings:
            message = f"{project} has more than {MAX_FOLDERS:,} folders."
            raise HitchError(Code.TOO_LARGE, message, "Set cwd to a repository inside it.")
        outer = self._listings[path.rpartition("/")[0]].rules if path else _outer_rules(project)
        started_ns = time.time_ns()
        listing = list_folder(project, path, outer, self._watcher, self._too_large)
        subfolders = listing.subfolders(path)
        if old := self._listings.get(path):
            self._too_large -= {*old.left_out} - {*listing.left_out}
            for gone in {*old.subfolders(path)} - {*subfolders}:
                self._drop(gone)
            self._forget(path)
        self._remember(project, path, listing, started_ns)
        known = ((each, self._listings.get(each)) for each in subfolders)
        return [each for each, old in known if not old or old.outer_rules != listing.rules]

    def _remember(
        self, project: WorkspacePath, path: str, listing: FolderListing, started_ns: int
    ) -> None:
        self._listings[path] = listing
        self.changed_folders.add(path)
        if listing.permitted is not None:
            self._visible[path] = listing.permitted
        if not listing.is_watched:
            self.polled.add(path)
        if listing.denied or listing.installed or listing.left_out or listing.has_rule_file:
            self._notable[path] = listing
        for location in listing.inputs:
            self._dependents.setdefault(fold(location), set()).add(path)
            stamp = read_stamp(project.root.descriptor, location)
            trusted = stamp if is_settled(stamp, started_ns) else None
            if self._goes_by_events(project, location):
                self._watched_inputs.setdefault(path, {})[location] = trusted
            else:
                self._polled_inputs.setdefault(location, trusted)

    def _goes_by_events(self, project: WorkspacePath, location: str) -> bool:
        """Rule files never do. They are few, and an edit has to count even if it sends no event."""
        inside = f"{project.location}/"
        folder, _, name = location.removeprefix(inside).rpartition("/")
        holder = self._listings.get(folder) if location.startswith(inside) else None
        return bool(holder and holder.is_watched) and name not in RULE_FILES

    def _forget(self, path: str) -> None:
        for location in map(fold, self._listings.pop(path).inputs):
            self._dependents.get(location, set()).discard(path)
            if not self._dependents.get(location):
                self._dependents.pop(location, None)
        self._visible.pop(path, None)
        self._notable.pop(path, None)
        self._watched_inputs.pop(path, None)
        self.polled.discard(path)
        self.changed_folders.add(path)

    def _drop(self, path: str) -> None:
        """Forgets a folder with all below it."""
        if listing := self._listings.get(path):
            for subfolder in listing.subfolders(path):
                self._drop(subfolder)
            self._forget(path)
            if self._watcher:
                self._watcher.unwatch(path)

    def _make_scan(self, project: WorkspacePath) -> Scan:
        if "" not in self._visible:
            self._stale.add("")
            message = f"{project} cannot be listed."
            raise HitchError(Code.PERMISSION_DENIED, message, "Try another.")
        notable = self._notable.values()
        denied = frozenset(path for each in notable for path in each.denied)
        with_rules = (self._listings[""], *(each for each in notable if each.has_rule_file))
        denials = frozenset(
            denial for each in with_rules for denial in each.rules.list_denials(project.prefix)
        )
        return Scan(
            project,
            self._visible.copy(),
            denied,
            hidden_for_content=frozenset(p for each in notable for p in each.hidden_for_content),
            hidden=denied.union(*(each.installed for each in notable)),
            left_out=frozenset(path for each in notable for path in each.left_out),
            denials=denials,
            rules_digest=digest_denials(denials),
        )


def digest_denials(denials: Iterable[str]) -> str:
    return hashlib.sha256(ascii(sorted(denials)).encode()).hexdigest()


def _outer_rules(project: WorkspacePath) -> Rules:
    return project.parent.rules if project.parent else project.rules
