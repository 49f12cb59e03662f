"""Builds the replies of the git tools, a page at a time.

Every path in a report is permitted by policy, and starts at the workspace's root.
"""

import re
from collections.abc import Sequence
from typing import Self

from hitch.common.errors import Code, HitchError
from hitch.common.replies import CONTENT_CHARS, cost, fit_items, fit_texts, head, size
from hitch.common.values import Value
from hitch.git.attributes import find_filtered_files
from hitch.git.diff import (
    DiffMode,
    GitDiff,
    diff_commits,
    diff_range,
    diff_revision,
    diff_uncommitted,
)
from hitch.git.path_filter import GitPathFilter
from hitch.git.private import PrivateGit, literal_pathspec, open_git
from hitch.git.repository import GitRepository
from hitch.git.revisions import find_diff_base, list_refs, resolve_commit, resolve_revisions
from hitch.git.status import StatusArea, StatusEntry, read_status

MAX_LINE_CHARS = 300
MAX_BODY_CHARS = 4000
MAX_PARENTS = 16
# What the names of the local branches may take in a reply, and those of the remote ones.
BRANCHES_CHARS = 2000

_FIELDS = ("%H", "%P", "%an", "%aI", "%s", "%b")

_NAME_LINES = re.compile(rb'(?m)^(diff --git |--- "?a/|\+\+\+ "?b/|rename |copy |Binary files ).*')


class CommitSummary(Value):
    id: str
    author: str
    date: str
    subject: str


class CommitDetails(CommitSummary):
    body: str
    parents: tuple[str, ...]

    def summarize(self) -> CommitSummary:
        return CommitSummary(id=self.id, author=self.author, date=self.date, subject=self.subject)


class NoRepository(Value):
    is_repo: bool = False
    note: str = "No git repository is here. For one in a subfolder, give that folder as `path`."


class GitPage(Value):
    is_repo: bool = True
    has_more: bool
    next_offset: int | None
    note: str | None

    @classmethod
    def of(
        cls,
        next_offset: int | None,
        withheld: int = 0,
        remarks: Sequence[str] = (),
        /,
        **fields: object,
    ) -> Self:
        notes = list(remarks)
        if withheld:
            notes.append(f"Policy withholds {withheld} changed file(s), names and content.")
        if next_offset is not None:
            notes.append(f"For the rest, call again with offset={next_offset}.")
        paging = {"has_more": next_offset is not None, "next_offset": next_offset}
        return cls.model_validate({**fields, **paging, "note": " ".join(notes) or None})


class DiffPage(GitPage):
    total_bytes: int
    offset: int
    returned_bytes: int
    withheld: int
    diff: str

    @classmethod
    def cut(
        cls,
        diff: GitDiff,
        offset: int,
        max_bytes: int,
        budget: int = CONTENT_CHARS,
        **fields: object,
    ) -> Self:
        lines = _cut_page(diff.patch, offset, max_bytes, budget)
        end = offset + len(lines)
        return cls.of(
            end if end < len(diff.patch) else None,
            diff.withheld,
            total_bytes=len(diff.patch),
            offset=offset,
            returned_bytes=len(lines),
            withheld=diff.withheld,
            diff=_decode(lines),
            **fields,
        )


class StatusChange(Value):
    path: str
    change: str


class StatusMove(StatusChange):
    old_path: str


class GitStatusReport(GitPage):
    branch: str | None
    upstream: str | None
    ahead: int
    behind: int
    branches: list[str]
    remote_branches: list[str]
    conflicted: list[str]
    staged: list[StatusMove | StatusChange]
    unstaged: list[StatusMove | StatusChange]
    untracked: list[str]
    withheld: int


class GitDiffReport(DiffPage):
    mode: DiffMode


class GitLogReport(GitPage):
    commits: list[CommitSummary]


class GitCommitReport(DiffPage):
    commit: CommitDetails


def report_status(repository: GitRepository, offset: int) -> GitStatusReport:
    project = repository.project
    with open_git(repository) as git:
        path_filter = GitPathFilter.for_head(git, project)
        status = read_status(git)
        hidden = {entry.path for entry in status.entries if not path_filter.permits(*entry.paths)}
        entries = sorted((e for e in status.entries if e.path not in hidden), key=lambda e: e.area)
        filtered = find_filtered_files(
            git, [entry.path for entry in entries if entry.is_edit_on_disk]
        )
        local, remote, notes = _list_branches(git)
    changes = [_describe_entry(entry, project.prefix, filtered) for entry in entries[offset:]]
    budget = CONTENT_CHARS - sum(cost(name) + 1 for name in (*local, *remote))
    end = offset + max(len(fit_items(changes, budget)), 1)
    areas: dict[StatusArea, list[StatusChange]] = {area: [] for area in StatusArea}
    for entry, change in zip(entries[offset:end], changes, strict=False):
        areas[entry.area].append(change)
    return GitStatusReport.of(
        end if end < len(entries) else None,
        len(hidden),
        notes,
        branches=local,
        remote_branches=remote,
        branch=status.branch,
        upstream=status.upstream,
        ahead=status.ahead,
        behind=status.behind,
        conflicted=[change.path for change in areas[StatusArea.CONFLICTED]],
        staged=areas[StatusArea.STAGED],
        unstaged=areas[StatusArea.UNSTAGED],
        untracked=[change.path for change in areas[StatusArea.UNTRACKED]],
        withheld=len(hidden),
    )


def _list_branches(git: PrivateGit) -> tuple[list[str], list[str], list[str]]:
    """Returns the local and the remote branches that fit, and a note if some do not."""
    # Sorting by date reads each branch's commit, so it is done only when there are too many.
    for order in ("refname", "-committerdate"):
        refs = list_refs(git, f"--sort={order}", "refs/heads", "refs/remotes")
        local = [name for kind, name in refs if kind == "heads"]
        remote = [name for kind, name in refs if kind == "remotes" and not name.endswith("/HEAD")]
        shown = fit_texts(local, BRANCHES_CHARS), fit_texts(remote, BRANCHES_CHARS)
        if shown == (local, remote):
            return *shown, []
    note = f"Of {len(local)} local and {len(remote)} remote branches, the latest are listed."
    return *shown, [note]


def _describe_entry(entry: StatusEntry, prefix: str, filtered: set[str]) -> StatusChange:
    if entry.old_path:
        return StatusMove(
            path=prefix + entry.path, change=entry.change, old_path=prefix + entry.old_path
        )
    unsure = entry.is_edit_on_disk and entry.path in filtered
    return StatusChange(
        path=prefix + entry.path, change="possibly modified" if unsure else entry.change
    )


def report_diff(
    repository: GitRepository,
    scope: str,
    mode: DiffMode,
    ref: str | None,
    offset: int,
    max_bytes: int,
) -> GitDiffReport:
    with open_git(repository) as opened:
        git, project = opened.with_time_limit(), repository.project
        if not ref:
            diff = diff_uncommitted(git, project, scope, mode)
        elif isinstance(chosen := resolve_revisions(git, ref), str):
            diff = diff_revision(git, project, scope, mode, chosen)
        else:
            diff = diff_range(git, project, scope, find_diff_base(git, chosen), chosen.end)
    return GitDiffReport.cut(diff, offset, max_bytes, mode=mode)


def report_log(
    repository: GitRepository, scope: str, ref: str | None, limit: int, offset: int
) -> GitLogReport:
    with open_git(repository) as git:
        history = select_history(git, scope, ref)
        # One more than is wanted, to learn whether there are more.
        page = (f"--max-count={limit + 1}", f"--skip={offset}")
        commits = [each.summarize() for each in _read_log(git, *page, *history)] if history else []
    count = len(fit_items(commits[:limit]))
    return GitLogReport.of(
        offset + count if count < len(commits) else None, commits=commits[:count]
    )


def report_commit(repository: GitRepository, scope: str, ref: str, offset: int) -> GitCommitReport:
    with open_git(repository) as git:
        commit = read_commit(git, resolve_commit(git, ref))
        parent = commit.parents[0] if commit.parents else git.empty_id("tree")
        diff = diff_commits(git, repository.project, scope, parent, commit.id)
    # Its message would be about the folders beside the workspace.
    if repository.prefix and not (diff.patch or diff.withheld):
        message = f"{ref} changes nothing here, in the workspace's part of the repository."
        raise HitchError(Code.GIT_FAILED, message, "Without `ref`, git_log lists those that do.")
    budget = CONTENT_CHARS - size(commit)
    return GitCommitReport.cut(diff, offset, budget, budget, commit=commit)


def select_history(git: PrivateGit, scope: str, ref: str | None) -> list[str]:
    """Returns git's arguments for the commits of `ref` that change `scope`. With none, nothing."""
    start = resolve_revisions(git, ref) if ref else git.commit_id("HEAD")
    # With any path at all, git would skip merges and empty commits.
    paths = [literal_pathspec(scope)] if git.prefix or scope != "." else []
    return [str(start), "--", *paths] if start else []


def read_commit(git: PrivateGit, commit_id: str) -> CommitDetails:
    return _read_log(git, "--max-count=1", commit_id, "--")[0]


def summarize_commits(git: PrivateGit, ids: Sequence[str]) -> list[CommitSummary]:
    return [c.summarize() for c in _read_log(git, "--no-walk=unsorted", *ids, "--")] if ids else []


def note_shallow_history(repository: GitRepository) -> list[str]:
    """Returns a note if the history is cut off, since an answer about its start is then false."""
    note = "This is a shallow clone, so its oldest commit seems to add everything."
    return [note] if (repository.layout.common_dir / "shallow").exists() else []


def _read_log(git: PrivateGit, *arguments: str) -> list[CommitDetails]:
    output = git("log", "-z", f"--format={'%x00'.join(_FIELDS)}", *arguments)
    fields = output.decode(errors="replace").split("\0")[:-1]
    rows = (fields[start : start + len(_FIELDS)] for start in range(0, len(fields), len(_FIELDS)))
    return [
        CommitDetails(
            id=commit_id,
            author=clip_text(author, MAX_LINE_CHARS),
            date=date,
            subject=clip_text(subject, MAX_LINE_CHARS),
            body=clip_text(body.strip(), MAX_BODY_CHARS),
            parents=tuple(parents.split()[:MAX_PARENTS]),
        )
        for commit_id, parents, author, date, subject, body in rows
    ]


def clip_text(text: str, budget: int) -> str:
    kept = head(text, budget)
    return text if kept == text else f"{kept}…"


def _decode(patch: bytes) -> str:
    """Escapes invalid bytes in file names. In content they show as U+FFFD, as in read_file."""
    named = _NAME_LINES.sub(lambda line: line[0].decode(errors="backslashreplace").encode(), patch)
    return named.decode(errors="replace")


def _cut_page(patch: bytes, offset: int, max_bytes: int, budget: int) -> bytes:
    """Returns whole lines from `offset`, or the start of a line that is longer than a page."""
    page = patch[offset : offset + min(max_bytes, budget)]
    while (spent := cost(_decode(page))) > budget:
        page = page[: len(page) * budget // spent]
    if offset + len(page) >= len(patch):
        return page
    if b"\n" in page:
        return page[: page.rindex(b"\n") + 1]
    # Not in the middle of a UTF-8 character, whose later bytes are 10xxxxxx.
    ends = range(len(page), len(page) - 4, -1)
    return page[: next((end for end in ends if patch[offset + end] >> 6 != 0b10), len(page))]
