"""From a draft to a commit on the branch.

The index is replaced first and the branch moves last, each in one step. A crash between the two
leaves the files staged, as after `git add`. The other order would leave their reversal staged.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import accumulate

from hitch.audit.log import AuditLog
from hitch.audit.records import AuditDecision, AuditKind
from hitch.common import replies
from hitch.common.errors import Code, HitchError
from hitch.common.filenames import escape_bytes
from hitch.common.values import Omissible, Value
from hitch.gate.commit import writer
from hitch.gate.commit.prepare import (
    PreparedCommit,
    differing_paths,
    read_staged,
    require_no_operation,
    require_only,
    require_writable,
    stage_files,
)
from hitch.git.owner_config import read_commit_identity
from hitch.git.private import PrivateGit, open_git

FILES_CHARS = 3000


class CommitResult(Value):
    commit: str
    # None when HEAD is detached.
    branch: str | None
    file_count: int
    # As many of them as fit.
    files: list[str]
    withheld: int
    # The job that verified it.
    job_id: Omissible[str] = None


def publish_commit(draft: PreparedCommit, trail: AuditLog) -> CommitResult:
    """Time may have passed since the draft, so whatever it relied on is checked again."""
    repository, git_dir = draft.repository, draft.repository.layout.git_dir
    require_writable(draft.workspace, repository, frozenset(draft.after))
    try:
        with writer.lock_index(git_dir) as lock, open_git(repository) as anonymous:
            git = anonymous.given(**read_commit_identity(repository))
            require_no_operation(repository, git)
            if (git.branch(), git.head()) != (draft.branch, draft.parent):
                raise writer.commit_conflict_error("HEAD has moved")
            _update_index(git, draft)
            commit = _commit(git, draft)
            writer.note_ref_update(lock, draft.branch, commit)
            with (
                _audit(trail, draft, commit),
                writer.replace_index(git_dir / "index", git.folder / "index"),
            ):
                writer.move_head(git, repository.layout, commit, draft.parent, draft.message)
    except OSError as error:
        hint = "The owner should check free space and permissions. Then try again."
        raise HitchError(Code.WRITE_FAILED, f"Git's index: {error.strerror}.", hint) from error
    return _describe(draft, commit)


def _update_index(git: PrivateGit, draft: PreparedCommit) -> None:
    """In a copy of the index as it is now, with whatever the owner has staged since."""
    git.detach_index()
    index = read_staged(git)
    if any(index.get(p) not in (draft.before[p], draft.after[p]) for p in draft.after):
        raise writer.commit_conflict_error("One of these files was staged anew")
    new = {path: entry for path, entry in draft.after.items() if entry != index.get(path)}
    stage_files(git, new)
    require_only(new.keys(), differing_paths(index, read_staged(git)))
    # Until git has seen them on disk, its plumbing takes the new entries for modified.
    git("update-index", "-q", "--unmerged", "--ignore-submodules", "--refresh")


def _commit(git: PrivateGit, draft: PreparedCommit) -> str:
    parents = ("-p", draft.parent) if draft.parent else ()
    text = f"{draft.message}\n".encode()
    commit = git("commit-tree", *parents, draft.tree, stdin=text).decode().strip()
    # The owner's `git gc --prune=now` may have taken the draft's objects.
    git("rev-list", "--objects", "--quiet", commit, "--not", *parents[1:], "--")
    return commit


@contextmanager
def _audit(trail: AuditLog, draft: PreparedCommit, commit: str) -> Iterator[None]:
    details = _describe(draft, commit).model_dump() | {"parent": draft.parent}
    trail.record_first(AuditKind.COMMIT, workspace=draft.workspace, details=details)
    try:
        yield
    except BaseException:
        trail.record(
            AuditKind.COMMIT,
            workspace=draft.workspace,
            details=details,
            decision=AuditDecision.FAILED,
        )
        raise


def _describe(draft: PreparedCommit, commit: str) -> CommitResult:
    files = [draft.repository.project.prefix + path for path in draft.changed]
    spent = accumulate(replies.cost(path) + 1 for path in files)
    return CommitResult(
        commit=commit,
        branch=draft.branch and escape_bytes(draft.branch.removeprefix("refs/heads/")),
        file_count=len(files),
        files=[
            escape_bytes(path) for path in files[: sum(total <= FILES_CHARS for total in spent)]
        ],
        withheld=draft.withheld,
    )
