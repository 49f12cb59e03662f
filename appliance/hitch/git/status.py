"""Parses `git status`. Paths are relative to the project, and not yet filtered by policy."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum, auto

from hitch.common.values import Value
from hitch.git.private import PrivateGit, open_git
from hitch.git.process import split_records
from hitch.git.repository import find_repository
from hitch.workspace.paths import WorkspacePath
from hitch.workspace.registry import Workspace

_CHANGE_NAMES = {
    "A": "added",
    "M": "modified",
    "D": "deleted",
    "R": "renamed",
    "C": "copied",
    "T": "type changed",
}
# How many fields come before the path, by the kind of record.
_FIELDS = {"1": 8, "2": 9, "u": 10, "?": 1}

SHORT_ID_CHARS = 12


class StatusArea(IntEnum):
    """The parts of a status report, in order, so that its first page has what matters most."""

    CONFLICTED = auto()
    STAGED = auto()
    UNSTAGED = auto()
    UNTRACKED = auto()


@dataclass(frozen=True)
class StatusEntry:
    area: StatusArea
    path: str
    change: str = ""
    old_path: str | None = None

    @property
    def paths(self) -> tuple[str, ...]:
        return (self.path, self.old_path) if self.old_path else (self.path,)

    @property
    def is_edit_on_disk(self) -> bool:
        return self.area is StatusArea.UNSTAGED and self.change == "modified"


@dataclass(frozen=True)
class GitStatus:
    # None when HEAD is detached.
    branch: str | None
    # None before the first commit.
    commit: str | None
    upstream: str | None
    ahead: int
    behind: int
    entries: tuple[StatusEntry, ...]


class GitSummary(Value):
    is_repo: bool
    branch: str | None = None
    commit: str | None = None
    dirty: bool = False


def read_status(git: PrivateGit, untracked: str = "all") -> GitStatus:
    # To see changes inside a submodule, git would run there under the submodule's own config.
    options = ("--branch", f"--untracked-files={untracked}", "--ignore-submodules=dirty")
    untrusted = iter(split_records(git("status", "--porcelain=v2", "-z", *options, "--", ".")))
    facts: dict[str, str] = {}
    entries: list[StatusEntry] = []
    for record in untrusted:
        if record.startswith("# "):
            _, name, facts[name] = record.split(" ", 2)
        else:
            entries.extend(_parse_record(record, untrusted, git.prefix))
    ahead, behind = (abs(int(count)) for count in facts.get("branch.ab", "0 0").split())
    branch, commit = facts.get("branch.head"), facts.get("branch.oid")
    return GitStatus(
        branch=None if branch == "(detached)" else branch,
        commit=None if commit == "(initial)" else commit,
        upstream=facts.get("branch.upstream"),
        ahead=ahead,
        behind=behind,
        entries=tuple(entries),
    )


def summarize_repository(workspace: Workspace, folder: WorkspacePath) -> GitSummary:
    """Returns the branch and the commit, and whether there are uncommitted changes."""
    repository = find_repository(workspace, folder)
    if repository is None:
        return GitSummary(is_repo=False)
    with open_git(repository) as git:
        status = read_status(git, untracked="normal")
    return GitSummary(
        is_repo=True,
        branch=status.branch,
        commit=status.commit and status.commit[:SHORT_ID_CHARS],
        dirty=bool(status.entries),
    )


def _parse_record(record: str, rest: Iterator[str], prefix: str) -> Iterator[StatusEntry]:
    kind = record[0]
    *fields, path = record.split(" ", _FIELDS[kind])
    source = next(rest) if kind == "2" else path
    if not (path.startswith(prefix) and source.startswith(prefix)):
        return
    path, source = path.removeprefix(prefix), source.removeprefix(prefix)
    if kind == "?":
        yield StatusEntry(StatusArea.UNTRACKED, path)
    elif kind == "u":
        yield StatusEntry(StatusArea.CONFLICTED, path)
    else:
        for area, letter in zip((StatusArea.STAGED, StatusArea.UNSTAGED), fields[1], strict=True):
            if letter != ".":
                yield StatusEntry(
                    area, path, _CHANGE_NAMES[letter], source if letter in "RC" else None
                )
