"""A repository at a glance."""

from hitch.values import Value
from hitch.workspace.git.private import opened
from hitch.workspace.git.repository import repository_of
from hitch.workspace.git.screen import Screen
from hitch.workspace.git.status import read_status
from hitch.workspace.git.tracked import tracked
from hitch.workspace.paths import WorkspacePath
from hitch.workspace.registry import Workspace

SHORT_ID_CHARS = 12


class GitSummary(Value):
    is_repo: bool
    branch: str | None = None
    commit: str | None = None
    dirty: bool = False


def summary(workspace: Workspace, folder: WorkspacePath) -> GitSummary:
    repository = repository_of(workspace, folder)
    if repository is None:
        return GitSummary(is_repo=False)
    with opened(repository) as git:
        status = read_status(git, untracked="normal")
    return GitSummary(
        is_repo=True,
        branch=status.branch,
        commit=status.commit and status.commit[:SHORT_ID_CHARS],
        dirty=bool(status.entries),
    )


def hidden_tracked(workspace: Workspace) -> list[str]:
    """Tracked files that policy denies. For the owner only: a model never gets these names."""
    top = workspace.top()
    repository = repository_of(workspace, top)
    if repository is None:
        return []
    screen = Screen(top)
    return sorted(path for path in tracked(repository).files if not screen.permits(path))
