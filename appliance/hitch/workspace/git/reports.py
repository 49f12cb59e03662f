"""What the git tools answer. Every path in a report has been screened, and starts at the root."""

from hitch.errors import Code, HitchError
from hitch.replies import CONTENT_CHARS
from hitch.values import Value
from hitch.workspace.git import history
from hitch.workspace.git.diff import Mode, committed, uncommitted
from hitch.workspace.git.filters import filtered
from hitch.workspace.git.pages import DiffPage, Page, how_many_fit, size
from hitch.workspace.git.private import opened
from hitch.workspace.git.repository import Repository
from hitch.workspace.git.screen import Screen
from hitch.workspace.git.status import Area, Entry, read_status


class Change(Value):
    path: str
    change: str


class Move(Change):
    old_path: str


class StatusReport(Page):
    branch: str | None
    upstream: str | None
    ahead: int
    behind: int
    conflicted: list[str]
    staged: list[Move | Change]
    unstaged: list[Move | Change]
    untracked: list[str]
    withheld: int


class DiffReport(DiffPage):
    mode: Mode


class LogReport(Page):
    commits: list[history.Commit]


class CommitReport(DiffPage):
    commit: history.FullCommit


def status_report(repository: Repository, offset: int) -> StatusReport:
    project, screen = repository.project, Screen(repository.project)
    with opened(repository) as git:
        status = read_status(git)
        barred = {entry.path for entry in status.entries if not screen.permits(*entry.paths)}
        entries = sorted((e for e in status.entries if e.path not in barred), key=lambda e: e.area)
        opaque = filtered(git, [entry.path for entry in entries if entry.is_edit_on_disk])
    changes = [_change(entry, project.prefix, opaque) for entry in entries[offset:]]
    end = offset + max(how_many_fit(changes), 1)
    areas: dict[Area, list[Change]] = {area: [] for area in Area}
    for entry, change in zip(entries[offset:end], changes, strict=False):
        areas[entry.area].append(change)
    return StatusReport.of(
        end if end < len(entries) else None,
        len(barred),
        branch=status.branch,
        upstream=status.upstream,
        ahead=status.ahead,
        behind=status.behind,
        conflicted=[change.path for change in areas[Area.CONFLICTED]],
        staged=areas[Area.STAGED],
        unstaged=areas[Area.UNSTAGED],
        untracked=[change.path for change in areas[Area.UNTRACKED]],
        withheld=len(barred),
    )


def diff_report(
    repository: Repository, scope: str, mode: Mode, offset: int, max_bytes: int
) -> DiffReport:
    with opened(repository) as git:
        diff = uncommitted(git, repository.project, scope, mode)
    return DiffReport.cut(diff, offset, max_bytes, mode=mode)


def log_report(repository: Repository, scope: str, limit: int, offset: int) -> LogReport:
    with opened(repository) as git:
        # One more than is wanted, to learn whether there are more.
        commits = history.recent(git, scope, limit + 1, offset)
    count = how_many_fit(commits[:limit])
    return LogReport.of(offset + count if count < len(commits) else None, commits=commits[:count])


def commit_report(repository: Repository, scope: str, ref: str, offset: int) -> CommitReport:
    with opened(repository) as git:
        commit = history.named(git, ref)
        parent = commit.parents[0] if commit.parents else git.empty_id("tree")
        diff = committed(git, repository.project, scope, parent, commit.id)
    # Its message would be about the folders beside the workspace.
    if repository.prefix and not (diff.patch or diff.withheld):
        message = f"{ref} changes nothing here, in the workspace's part of the repository."
        raise HitchError(Code.GIT_FAILED, message, "Without `ref`, git_log lists those that do.")
    budget = CONTENT_CHARS - size(commit)
    return CommitReport.cut(diff, offset, budget, budget, commit=commit)


def _change(entry: Entry, prefix: str, opaque: set[str]) -> Change:
    if entry.old_path:
        return Move(path=prefix + entry.path, change=entry.change, old_path=prefix + entry.old_path)
    unsure = entry.is_edit_on_disk and entry.path in opaque
    return Change(path=prefix + entry.path, change="possibly modified" if unsure else entry.change)
