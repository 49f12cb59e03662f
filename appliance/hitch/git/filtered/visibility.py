"""Decides which paths of a repository's history a command may see, by the current rules."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from enum import IntEnum

from hitch.common.errors import HitchError
from hitch.git.path_filter import GitPathFilter
from hitch.policy.folder_config import DENY_FILE
from hitch.policy.rules import Rules
from hitch.workspace.paths import WorkspacePath
from hitch.workspace.root import FileKind
from hitch.workspace.scanning import Scan


class Visibility(IntEnum):
    """These values are stored."""

    SHOWN = 0
    # The owner allowed the file as committed, so only the version in HEAD is shown.
    AS_COMMITTED = 1
    # Left out, and so is its content under any other name.
    SECRET = 2
    # Left out because the sandbox has dependencies of its own there. Its content is no secret.
    INSTALLED = 3

    @property
    def is_in_head(self) -> bool:
        return self in (Visibility.SHOWN, Visibility.AS_COMMITTED)

    @property
    def has_secret_content(self) -> bool:
        return self in (Visibility.AS_COMMITTED, Visibility.SECRET)


@dataclass(frozen=True)
class HidingRules:
    """What decides which paths are hidden. Equal values hide the same paths."""

    digest: str
    denied: frozenset[str]
    # `denied`, and the folders of installed dependencies.
    hidden: frozenset[str]
    scan: Scan = field(compare=False)

    @classmethod
    def from_scan(cls, scan: Scan) -> "HidingRules":
        return cls(scan.rules_digest, frozenset(scan.denied), frozenset(scan.hidden), scan)

    def is_same_as(self, scan: Scan) -> bool:
        same_paths = self.denied == scan.denied and self.hidden == scan.hidden
        return same_paths and self.digest == scan.rules_digest


class PathJudge:
    """Judges paths from the top of one repository. A submodule's path ends with a slash."""

    def __init__(self, rules: HidingRules, top: WorkspacePath) -> None:
        self._rules, self._top = rules, top
        # From the project down to the repository, which may be a submodule.
        self._base = top.prefix.removeprefix(rules.scan.project.prefix)
        self._filter = GitPathFilter(top)
        # By folder. None stands for a .c2cignore that cannot be read, and hides everything.
        self._former: dict[str, list[Rules | None]] = {}

    def judge(self, path: str) -> Visibility:
        rules, full = self._rules, self._base + path
        if self._former and self._was_denied(path):
            return Visibility.SECRET
        # The scan has checked what is on disk, which is most of a history.
        if rules.scan.kind(full) not in (FileKind.FILE, FileKind.LINK):
            above = list(_walk_up(full))
            if not (rules.denied.isdisjoint(above) and self._filter.permits(path)):
                return Visibility.SECRET
            if not rules.hidden.isdisjoint(above):
                return Visibility.INSTALLED
        if self._top.rules.allows_as_committed(self._top.prefix + path):
            return Visibility.AS_COMMITTED
        return Visibility.SHOWN

    def is_former_deny_file(self, path: str) -> bool:
        """Returns whether this is a subfolder's .c2cignore that is no longer on disk."""
        folder, _, name = path.rpartition("/")
        on_disk = self._rules.scan.folders.get(self._base + folder, ())
        return name == DENY_FILE and bool(folder) and DENY_FILE not in on_disk

    def obey(self, deny_files: Iterable[tuple[str, bytes]]) -> None:
        """Adds what former .c2cignore files denied. Only a new one lifts a folder's rules."""
        for path, data in deny_files:
            folder = os.path.dirname(path)
            try:
                rules = self._top.rules.narrowed(f"{self._top.prefix}{folder}/", None, data)
            except HitchError:
                rules = None
            self._former.setdefault(folder, []).append(rules)

    def _was_denied(self, path: str) -> bool:
        above = list(_walk_up(path))
        return any(
            rules is None or rules.denies(self._top.prefix + entry, entry != path)
            for depth, folder in enumerate(above)
            for rules in self._former.get(folder, ())
            for entry in above[:depth]
        )


def _walk_up(path: str) -> Iterator[str]:
    """Yields `path`, then each folder above it."""
    path = path.rstrip("/")
    while path:
        yield path
        path = path.rpartition("/")[0]
