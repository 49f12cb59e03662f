"""Looking at git, and committing."""

from collections.abc import Awaitable
from typing import Annotated

from pydantic import Field, StringConstraints

from hitch.errors import Code, HitchError
from hitch.policy.schema import Tier
from hitch.sandbox import verification
from hitch.sandbox.jobs.job import Job
from hitch.scopes import Scope
from hitch.tools.commands import DEFAULT_WAIT_MS, Wait, Word, followed
from hitch.tools.outcome import Reply
from hitch.tools.tool import Arguments, Call, tool
from hitch.values import Value
from hitch.workspace.git import reports
from hitch.workspace.git.commit.draft import drafted
from hitch.workspace.git.commit.publish import publish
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


class CommitArguments(Arguments):
    message: Annotated[str, StringConstraints(strip_whitespace=True)] = Field(
        min_length=1, max_length=10_000, pattern=r"^[^\x00]*$"
    )
    paths: list[Annotated[str, Field(min_length=1)]] = Field(min_length=1, max_length=1000)
    verify: list[Word] | None = Field(None, min_length=1, max_length=4096)
    wait_ms: Wait = DEFAULT_WAIT_MS

    @property
    def runs_command(self) -> bool:
        return bool(self.verify)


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


@tool("Git commit", Scope.WRITE, Tier.WRITE, destructive=True)
def git_commit(call: Call, arguments: CommitArguments) -> Value | Awaitable[Value | Reply]:
    """Commit these files or folders as they are on disk, as the owner. Other staged work stays
    staged, and no hook runs. verify is an argv that must first pass in the sandbox, at the
    project's top, on exactly the tree to be committed. If it outlasts wait_ms, read_job later
    gives the commit as `sequel`."""
    if arguments.verify and Scope.RUN not in call.caller.scopes:
        message = f"verify runs a command, and this connection was not granted {Scope.RUN}."
        raise HitchError(Code.INSUFFICIENT_SCOPE, message, "Commit without it.")
    if arguments.verify:
        call.workspace.top().require(Tier.WRITE_EXEC)
    # Git opens files by name, so no patch may put a symlink on the way to one meanwhile.
    with call.services.gate.exclusive():
        draft = drafted(call.workspace, arguments.paths, arguments.message)
        call.services.visits.note(draft.repository.layout)
        if not arguments.verify:
            return publish(draft, call.services.trail)
    job = verification.start(
        call.services.commands, draft, tuple(arguments.verify), call.caller.identity
    )
    return _verified(call, job, arguments.wait_ms)


async def _verified(call: Call, job: Job, wait_ms: int) -> Value | Reply:
    reply = await followed(call, job, wait_ms)
    return reply if job.is_running else verification.outcome(job)


def _located(call: Call, arguments: GitArguments) -> tuple[Repository | None, str]:
    """The repository that holds `path`, and `path` inside it."""
    # To git, a symlink is a file of its own.
    path = call.workspace.resolve(arguments.path, follow=False)
    repository = repository_of(call.workspace, path)
    return repository, repository.relative(path) if repository else "."
