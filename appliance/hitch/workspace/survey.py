"""What a project holds right now, and which of it a command must not see."""

import errno
import hashlib
import os
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from hitch.errors import Code, HitchError
from hitch.policy import narrowing
from hitch.policy.patterns import fold
from hitch.policy.rules import Rules
from hitch.workspace.paths import (
    MAX_DEPTH,
    WorkspacePath,
    is_denied,
    is_denied_repository,
    rules_inside,
)
from hitch.workspace.projects import INSTALLED_NAMES, is_installed
from hitch.workspace.root import Kind

MAX_FOLDERS = 200_000
# A folder changed again within one tick of its file system's clock would look unchanged.
SETTLED_NS = 2_000_000_000


@dataclass(frozen=True, slots=True)
class _Listing:
    # None while the folder is too recently changed for its times to be trusted.
    stamp: tuple[int, int, int] | None
    outer_rules: Rules
    rules: Rules
    narrows: bool
    is_repository: bool
    permitted: dict[str, Kind]
    denied: list[str]
    # (name, path from the project, path from the workspace's root)
    folders: list[tuple[str, str, str]]


@dataclass(frozen=True)
class Survey:
    """Paths are relative to the project, whose own is ""."""

    project: WorkspacePath
    started_ns: int
    # Every visible folder with its permitted entries. Those in `hidden` are not visible either.
    folders: dict[str, Mapping[str, Kind]] = field(default_factory=dict)
    denied: set[str] = field(default_factory=set)
    installed: set[str] = field(default_factory=set)
    denials: set[str] = field(default_factory=set)

    @property
    def rules_digest(self) -> str:
        """Changes with what policy and the narrowing files deny anywhere in the project."""
        return hashlib.sha256(ascii(sorted(self.denials)).encode()).hexdigest()

    @property
    def hidden(self) -> set[str]:
        return self.denied | self.installed

    def kind(self, path: str) -> Kind:
        """What a command found at `path` when it started."""
        folder, _, name = path.rpartition("/")
        if path in self.denied or path in self.installed:
            return Kind.MISSING
        return self.folders.get(folder, {}).get(name, Kind.MISSING)

    def below(self, folder: str) -> Iterator[str]:
        for name in self.folders.get(folder, ()):
            if self.kind(path := join(folder, name)) is not Kind.MISSING:
                yield path
                yield from self.below(path)


class Surveyor:
    """Of one project. It lists a folder again only when its times or its rules have changed."""

    def __init__(self) -> None:
        self._known: dict[str, _Listing] = {}

    def survey(self, project: WorkspacePath) -> Survey:
        survey = Survey(project, time.time_ns())
        outer = project.parent.rules if project.parent else project.rules
        known: dict[str, _Listing] = {}
        pending: list[tuple[str, str, str, Rules]] = [("", "", str(project), outer)]
        while pending:
            name, path, full, rules = pending.pop()
            listing = self._listing(survey, path, full, rules)
            if listing is None or listing.is_repository:
                survey.denied.add(path)
                continue
            known[path] = listing
            if fold(name) in INSTALLED_NAMES and _is_installed(survey, path, listing.permitted):
                survey.installed.add(path)
                continue
            survey.folders[path] = listing.permitted
            if listing.narrows or not path:
                survey.denials.update(listing.rules.denials)
            if listing.denied:
                survey.denied.update(listing.denied)
            for folder in listing.folders:
                pending.append((*folder, listing.rules))
            if len(known) > MAX_FOLDERS:
                message = f"{project} has more than {MAX_FOLDERS:,} folders."
                raise HitchError(Code.TOO_LARGE, message, "Set cwd to a repository inside it.")
        if "" not in survey.folders:
            raise HitchError(Code.PERMISSION_DENIED, f"{project} cannot be listed.", "Try another.")
        self._known = known
        return survey

    def _listing(self, survey: Survey, path: str, full: str, rules: Rules) -> _Listing | None:
        """None for a folder that cannot be vouched for: it is gone, unreadable or too deep."""
        root = survey.project.root
        try:
            status = os.stat(full, dir_fd=root.descriptor, follow_symlinks=False)
            stamp = (status.st_ino, status.st_mtime_ns, status.st_ctime_ns)
            old = self._known.get(path)
            if old and old.stamp != stamp:
                old = None
            if old and not old.narrows and (old.outer_rules is rules or old.outer_rules == rules):
                return old
            parts = (*survey.project.parts, *filter(None, path.split("/")))
            if len(parts) >= MAX_DEPTH:
                return None
            is_settled = max(stamp[1:]) < survey.started_ns - SETTLED_NS
            with root.folder(parts) as folder:
                return _list(folder, path, parts, rules, stamp if is_settled else None)
        except (FileNotFoundError, NotADirectoryError, PermissionError):
            return None
        except OSError as error:
            if error.errno == errno.ENAMETOOLONG:
                return None
            raise


def _list(
    folder: int, path: str, parts: tuple[str, ...], outer: Rules, stamp: tuple[int, int, int] | None
) -> _Listing:
    with os.scandir(folder) as entries:
        kinds = {entry.name: Kind.of_entry(entry) for entry in entries}
    prefix = "".join(f"{name}/" for name in parts)
    # Only a reason to look: the file system decides whether another case is the same name.
    names = set(map(fold, kinds))
    # The root's own files are already in the rules that a workspace hands out.
    narrows = bool(parts) and (narrowing.CONFIG in names or narrowing.IGNORE in names)
    rules = rules_inside(folder, prefix, outer) if narrows else outer
    permitted: dict[str, Kind] = {
        name: kind
        for name, kind in kinds.items()
        # A FIFO, a socket or a device could be a way to a process on the host.
        if kind is not Kind.SPECIAL and not is_denied(rules, prefix + name, kind)
    }
    return _Listing(
        stamp,
        outer,
        rules,
        narrows,
        is_repository=bool(parts)
        and "head" in names
        and is_denied_repository(folder, prefix[:-1], outer),
        permitted=permitted,
        denied=[join(path, name) for name in kinds if name not in permitted],
        folders=[
            (name, join(path, name), prefix + name)
            for name, kind in permitted.items()
            if kind is Kind.DIR
        ],
    )


def _is_installed(survey: Survey, path: str, entries: Mapping[str, Kind]) -> bool:
    folder, _, name = path.rpartition("/")
    return is_installed(name, entries.__contains__, survey.folders[folder].__contains__)


def join(folder: str, name: str) -> str:
    return f"{folder}/{name}" if folder else name
