"""Finds the commits that add or remove a text, as `git log -S` does, in permitted files only.

Git never searches a hidden file. So no match, count, offset or delay depends on whether one holds
the text. An offset counts the commits that were searched, so a slow search goes on where it ended.
"""

import time
from collections import defaultdict
from collections.abc import Sequence

from hitch.common.replies import fit_items
from hitch.git.changes import exclude_paths, find_withheld, list_changes
from hitch.git.path_filter import GitPathFilter
from hitch.git.private import PrivateGit, literal_pathspec, open_git
from hitch.git.process import GitTimeoutError
from hitch.git.reports import GitLogReport, note_shallow_history, select_history, summarize_commits
from hitch.git.repository import GitRepository

# No further batch of commits is begun after this time.
SEARCH_SECONDS = 15
MAX_COMMITS = 100_000
# Batches double in size, so that recent matches come quickly and a long search starts few gits.
FIRST_BATCH, LARGEST_BATCH = 32, 1024


def report_search(
    repository: GitRepository, scope: str, ref: str | None, text: str, limit: int, offset: int
) -> GitLogReport:
    with open_git(repository) as git:
        limited, pause_at = git.with_time_limit(), time.monotonic() + SEARCH_SECONDS
        history = select_history(limited, scope, ref)
        # One more than is searched, to learn whether there are more.
        page = (f"--max-count={MAX_COMMITS + 1}", f"--skip={offset}")
        commits = limited("rev-list", *page, *history).decode().split() if history else []
        search = _Pickaxe(
            limited, GitPathFilter.for_history(limited, repository.project), scope, text
        )
        found, searched = search.run(commits[:MAX_COMMITS], limit, pause_at)
        shown = fit_items(summarize_commits(git, found[:limit]))
    notes = note_shallow_history(repository)
    if len(shown) < len(found):
        searched = commits.index(found[len(shown)])
    elif searched < len(commits):
        notes.append(f"The latest {offset + searched:,} commits are searched. `path` is faster.")
    next_offset = offset + searched if searched < len(commits) else None
    return GitLogReport.of(next_offset, 0, notes, commits=shown)


class _Pickaxe:
    """Searches commits for one text, under one path."""

    def __init__(self, git: PrivateGit, path_filter: GitPathFilter, scope: str, text: str) -> None:
        self._git, self._path_filter = git, path_filter
        # The text is joined to its option, so it cannot be another one.
        self._options = (f"-S{text}", "--find-renames", "--", literal_pathspec(scope))

    def run(self, commits: Sequence[str], limit: int, pause_at: float) -> tuple[list[str], int]:
        """Returns the commits that match, and how many were searched to find `limit` of them."""
        found: list[str] = []
        searched, size = 0, FIRST_BATCH
        while batch := commits[searched : searched + size]:
            try:
                found += self._search(batch)
            except GitTimeoutError:
                if not searched:
                    raise
                break
            searched, size = searched + len(batch), min(2 * size, LARGEST_BATCH)
            if len(found) >= limit or time.monotonic() >= pause_at:
                break
        return found, searched

    def _search(self, commits: Sequence[str]) -> list[str]:
        withheld = find_withheld(self._git, self._path_filter, commits)
        groups: dict[frozenset[str], list[str]] = defaultdict(list)
        for commit in commits:
            groups[withheld.get(commit, frozenset())].append(commit)
        matches: set[str] = set()
        for hidden, group in groups.items():
            excluded = exclude_paths(self._path_filter, hidden)
            matches.update(list_changes(self._git, group, *self._options, *excluded))
        return [commit for commit in commits if commit in matches]
