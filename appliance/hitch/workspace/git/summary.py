"""A repository at a glance."""

from hitch.values import Value
from hitch.workspace.git.private import opened
from hitch.workspace.git.repository import repository_of
from hitch.workspace.git.status import read_status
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
