"""Scans what a project holds right now, and finds which of it a command must not see."""

import errno
import hashlib
import os
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from operator import attrgetter

from hitch.common.errors import Code, HitchError
from hitch.policy import folder_config
from hitch.policy.patterns import fold
from hitch.policy.rules import Rules
from hitch.workspace.paths import (
    MAX_DEPTH,
    WorkspacePath,
    is_denied,
    is_denied_repository,
    needs_content_check,
    rules_inside,
)
from hitch.workspace.projects import INSTALLED_NAMES, is_installed
from hitch.workspace.root import FileKind

MAX_FOLDERS = 200_000
# A folder changed again within one tick of its file system's clock would look unchanged.
SETTLED_NS = 2_000_000_000

_Stamp = tuple[int, int, int]
_stamp = attrgetter("st_ino", "st_mtime_ns", "st_ctime_ns")
_ABSENT: _Stamp = (0, 0, 0)


@dataclass(frozen=True, slots=True)
class _ScannedFolder:
    # None if its times cannot prove it unchanged: it changed too recently, or it has a .c2c.json or
    # .c2cignore, which can be edited in place.
    stamp: _Stamp | None
    outer_rules: Rules
    rules: Rules
    narrows: bool
    is_repository: bool
    permitted: dict[str, FileKind]
    denied: list[str]
    # (name, path from the project, path from the workspace's root)
    folders: list[tuple[str, str, str]]
    # The files that the content checks depend on, by absolute path, and what those checks hid.
    inputs: Mapping[str, _Stamp | None] = field(default_factory=dict)
    hidden_for_content: Sequence[str] = ()


@dataclass(frozen=True)
class Scan:
    """Holds one scan's result. Later scans may share its contents.

    Paths are relative to the project, whose own path is "".
    """

    project: WorkspacePath
    started_ns: int
    # Every visible folder with its permitted entries. Those in `hidden` are not visible either.
    folders: dict[str, Mapping[str, FileKind]] = field(default_factory=dict)
    denied: set[str] = field(default_factory=set)
    # Those of `denied` that no rule about names denies.
    hidden_for_content: set[str] = field(default_factory=set)
    installed: set[str] = field(default_factory=set)
    denials: set[str] = field(default_factory=set)

    @property
    def rules_digest(self) -> str:
        """Returns a digest of what policy and .c2cignore files deny anywhere in the project."""
        return hashlib.sha256(ascii(sorted(self.denials)).encode()).hexdigest()

    @property
    def hidden(self) -> set[str]:
        return self.denied | self.installed

    def kind(self, path: str) -> FileKind:
        """Returns what a command found at `path` when it started."""
        folder, _, name = path.rpartition("/")
        if path in self.denied or path in self.installed:
            return FileKind.MISSING
        return self.folders.get(folder, {}).get(name, FileKind.MISSING)

    def below(self, folder: str) -> Iterator[str]:
        """Yields every visible path below `folder`."""
        for name in self.folders.get(folder, ()):
            if self.kind(path := join_path(folder, name)) is not FileKind.MISSING:
                yield path
                yield from self.below(path)


@dataclass(frozen=True)
class _ScanState:
    scan: Scan
    outer_rules: Rules
    listings: dict[str, _ScannedFolder] = field(default_factory=dict)
    # For every folder that was looked at, by its path from the workspace's root, and for the inputs
    # of the content checks.
    stamps: dict[str, _Stamp | None] = field(default_factory=dict)


class Scanner:
    """Scans one project. It lists a folder again only when its times or its rules have changed."""

    def __init__(self) -> None:
        self._last: _ScanState | None = None

    def scan(self, project: WorkspacePath) -> Scan:
        scan, last = Scan(project, time.time_ns()), self._last
        outer = project.parent.rules if project.parent else project.rules
        unchanged: dict[str, _ScannedFolder] = {}
        if last and last.scan.project.location == project.location:
            stale = _find_stale(project.root.descriptor, last.stamps)
            if not stale and last.outer_rules == outer:
                return replace(last.scan, project=project, started_ns=scan.started_ns)
            unchanged = {
                full: old
                for full, old in last.listings.items()
                if full not in stale and stale.isdisjoint(old.inputs)
            }
        self._last = _walk(scan, outer, unchanged)
        return scan


def _find_stale(root: int, stamps: Mapping[str, _Stamp | None]) -> set[str]:
    """Returns the paths that have changed.

    Every command waits for this loop, so it does nothing but one `stat` for each folder.
    """
    stale = set()
    for full, stamp in stamps.items():
        try:
            now = _stamp(os.lstat(full, dir_fd=root))
        except OSError:
            now = _ABSENT
        if now != stamp:
            stale.add(full)
    return stale


def _walk(scan: Scan, outer: Rules, unchanged: Mapping[str, _ScannedFolder]) -> _ScanState:
    """Fills in `scan`, and returns what the next scan can reuse."""
    project, state = scan.project, _ScanState(scan, outer)
    pending: list[tuple[str, str, str, Rules]] = [("", "", str(project), outer)]
    while pending:
        name, path, full, rules = pending.pop()
        listing = unchanged.get(full)
        if not (listing and (listing.outer_rules is rules or listing.outer_rules == rules)):
            listing = _scan_folder(scan, path, full, rules)
        state.stamps[full] = listing.stamp if listing else None
        if listing is None or listing.is_repository:
            scan.denied.add(path)
            continue
        state.listings[full] = listing
        if fold(name) in INSTALLED_NAMES and _is_installed(scan, path, listing.permitted):
            scan.installed.add(path)
            continue
        scan.folders[path] = listing.permitted
        if listing.narrows or not path:
            scan.denials.update(listing.rules.denials)
        if listing.denied:
            scan.denied.update(listing.denied)
            scan.hidden_for_content.update(listing.hidden_for_content)
        if listing.inputs:
            _merge_stamps(state.stamps, listing.inputs)
        for folder in listing.folders:
            pending.append((*folder, listing.rules))
        if len(state.listings) > MAX_FOLDERS:
            message = f"{project} has more than {MAX_FOLDERS:,} folders."
            raise HitchError(Code.TOO_LARGE, message, "Set cwd to a repository inside it.")
    if "" not in scan.folders:
        raise HitchError(Code.PERMISSION_DENIED, f"{project} cannot be listed.", "Try another.")
    return state


def _merge_stamps(stamps: dict[str, _Stamp | None], more: Mapping[str, _Stamp | None]) -> None:
    """Adds `more`. A file that two listings saw in two states is looked at again next time."""
    for path, stamp in more.items():
        if stamps.setdefault(path, stamp) != stamp:
            stamps[path] = None


def _stable_stamp(scan: Scan, path: str) -> _Stamp | None:
    """Returns the inode and times of `path`, or None if they are too recent to show a change."""
    try:
        stamp: _Stamp = _stamp(os.lstat(path, dir_fd=scan.project.root.descriptor))
    except FileNotFoundError:
        return _ABSENT
    return stamp if max(stamp[1:]) < scan.started_ns - SETTLED_NS else None


def _scan_folder(scan: Scan, path: str, full: str, rules: Rules) -> _ScannedFolder | None:
    """Returns None for a folder that cannot be checked: it is gone, unreadable or too deep."""
    root = scan.project.root
    parts = (*scan.project.parts, *filter(None, path.split("/")))
    if len(parts) >= MAX_DEPTH:
        return None
    try:
        stamp = _stable_stamp(scan, full)
        with root.folder(parts) as folder:
            listing = _read_folder(folder, path, parts, rules, stamp)
        return listing if listing.is_repository else _check_contents(scan, path, listing)
    except (FileNotFoundError, NotADirectoryError, PermissionError):
        return None
    except OSError as error:
        if error.errno == errno.ENAMETOOLONG:
            return None
        raise


def _read_folder(
    folder: int, path: str, parts: tuple[str, ...], outer: Rules, stamp: _Stamp | None
) -> _ScannedFolder:
    with os.scandir(folder) as entries:
        kinds = {entry.name: FileKind.of_entry(entry) for entry in entries}
    prefix = "".join(f"{name}/" for name in parts)
    # Only a reason to look: the file system decides whether another case is the same name.
    names = set(map(fold, kinds))
    # The root's own files are already in the rules that a workspace hands out.
    narrows = bool(parts) and (
        folder_config.CONFIG_FILE in names or folder_config.DENY_FILE in names
    )
    rules = rules_inside(folder, prefix, outer) if narrows else outer
    permitted: dict[str, FileKind] = {
        name: kind
        for name, kind in kinds.items()
        # A FIFO, a socket or a device could be a way to a process on the host.
        if kind is not FileKind.SPECIAL and not is_denied(rules, prefix + name, kind)
    }
    return _ScannedFolder(
        None if narrows else stamp,
        outer,
        rules,
        narrows,
        is_repository=bool(parts)
        and "head" in names
        and is_denied_repository(folder, prefix[:-1], outer),
        permitted=permitted,
        denied=[join_path(path, name) for name in kinds if name not in permitted],
        folders=[
            (name, join_path(path, name), prefix + name)
            for name, kind in permitted.items()
            if kind is FileKind.DIR
        ],
    )


def _check_contents(scan: Scan, path: str, listing: _ScannedFolder) -> _ScannedFolder | None:
    """Returns the listing less the files that are hidden for their content."""
    prefix = scan.project.prefix + join_path(path, "")
    entries = listing.permitted.items()
    names = [
        name for name, kind in entries if needs_content_check(listing.rules, prefix + name, kind)
    ]
    if not names:
        return listing
    try:
        folder = scan.project.descend(f"{path}/") if path else scan.project
    except HitchError as error:
        if error.code is Code.POLICY_INVALID:
            raise
        return None
    verdict = folder.content_check.judge(folder, names)
    hidden = [join_path(path, name) for name in verdict.hidden]
    return replace(
        listing,
        permitted={name: kind for name, kind in entries if name not in verdict.hidden},
        denied=listing.denied + hidden,
        folders=[each for each in listing.folders if each[0] not in verdict.hidden],
        inputs={each: _stable_stamp(scan, each) for each in verdict.inputs},
        hidden_for_content=hidden,
    )


def _is_installed(scan: Scan, path: str, entries: Mapping[str, FileKind]) -> bool:
    folder, _, name = path.rpartition("/")
    return is_installed(name, entries.__contains__, scan.folders[folder].__contains__)


def join_path(folder: str, name: str) -> str:
    return f"{folder}/{name}" if folder else name
