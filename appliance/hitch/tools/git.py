"""Looking at git."""

from pydantic import Field

from hitch.scopes import Scope
from hitch.tools.tool import Arguments, Call, tool
from hitch.values import Value
from hitch.workspace.git import reports
from hitch.workspace.git.diff import Mode
from hitch.workspace.git.pages import NoRepository
from hitch.workspace.git.repository import Repository, repository_of


class GitArguments(Arguments):
    path: str = "."
    offset: int = Field(0, ge=0, le=10**9)


class DiffArguments(GitArguments):
    mode: Mode = "unstaged"
    max_bytes: int = Field(65_536, ge=1024, le=262_144)


class LogArguments(GitArguments):
    ref: str | None = Field(None, max_length=255)
    limit: int = Field(20, ge=1, le=100)


@tool("Git status", Scope.GIT)
def git_status(call: Call, arguments: GitArguments) -> Value:
    """The branch, and the staged, unstaged, untracked and conflicted files of the repository
    that holds `path`."""
    repository, _ = _located(call, arguments)
    return reports.status_report(repository, arguments.offset) if repository else NoRepository()


@tool("Git diff", Scope.GIT)
def git_diff(call: Call, arguments: DiffArguments) -> Value:
    """Uncommitted changes under `path`, as a paged diff. mode="head" shows them all: staged,
    unstaged and new files."""
    repository, scope = _located(call, arguments)
    if repository is None:
        return NoRepository()
    offset, max_bytes = arguments.offset, arguments.max_bytes
    return reports.diff_report(repository, scope, arguments.mode, offset, max_bytes)


@tool("Git log", Scope.GIT)
def git_log(call: Call, arguments: LogArguments) -> Value:
    """The latest commits that change `path`. With `ref` (an id, branch, tag or HEAD~2): that
    one commit and its paged diff."""
    repository, scope = _located(call, arguments)
    if repository is None:
        return NoRepository()
    if arguments.ref:
        return reports.commit_report(repository, scope, arguments.ref, arguments.offset)
    return reports.log_report(repository, scope, arguments.limit, arguments.offset)


def _located(call: Call, arguments: GitArguments) -> tuple[Repository | None, str]:
    """The repository that holds `path`, and `path` inside it."""
    # To git, a symlink is a file of its own.
    path = call.workspace.resolve(arguments.path, follow=False)
    repository = repository_of(call.workspace, path)
    return repository, repository.relative(path) if repository else "."
