"""Publishes a prepared commit on its branch.

The index is replaced first and the branch moves last, each atomically. A crash between the two
leaves the files staged, as after `git add`. The other order would leave their reversal staged.
A new branch is made at the commit before HEAD switches to it, so HEAD never names a missing one.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from hitch.audit.log import AuditLog
from hitch.audit.records import AuditDecision, AuditKind
from hitch.common import replies
from hitch.common.errors import Code, HitchError
from hitch.common.filenames import escape_bytes
from hitch.common.values import Omissible, Value
from hitch.gate.commit import writer
from hitch.gate.commit.branch_names import check_new_branch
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
    # As many paths as fit in the reply.
    files: list[str]
    withheld: int
    # The job that verified it.
    job_id: Omissible[str] = None


def publish_commit(prepared: PreparedCommit, audit_log: AuditLog) -> CommitResult:
    """Commits a prepared tree. Time may have passed, so all that it relied on is checked again."""
    repository, git_dir = prepared.repository, prepared.repository.layout.git_dir
    require_writable(prepared.workspace, repository, frozenset(prepared.after))
    try:
        with (
            prepared.workspace.changing_repository(),
            writer.lock_index(git_dir) as lock,
            open_git(repository) as anonymous,
        ):
            git = anonymous.with_env(**read_commit_identity(repository))
            require_no_operation(prepared.workspace, repository, git)
            if (git.branch(), git.head()) != (prepared.head_branch, prepared.parent):
                raise writer.commit_conflict_error("HEAD has moved")
            if prepared.new_branch:
                check_new_branch(git, prepared.new_branch.removeprefix("refs/heads/"))
            _update_index(git, prepared)
            commit = _write_commit(git, prepared)
            writer.note_ref_update(lock, prepared.branch, commit)
            with (
                _audit(audit_log, prepared, commit),
                writer.replace_index(git_dir / "index", git.folder / "index"),
            ):
                _update_refs(git, prepared, commit)
    except OSError as error:
        hint = "The owner should check free space and permissions. Then try again."
        raise HitchError(Code.WRITE_FAILED, f"Git's index: {error.strerror}.", hint) from error
    return _describe(prepared, commit)


def _update_refs(git: PrivateGit, prepared: PreparedCommit, commit: str) -> None:
    layout = prepared.repository.layout
    if branch := prepared.new_branch:
        writer.set_branch(git, layout, branch, commit, prepared.message)
        writer.switch_head(git, layout, branch, commit)
    else:
        writer.move_head(git, layout, commit, prepared.parent, prepared.message)


def _update_index(git: PrivateGit, prepared: PreparedCommit) -> None:
    """Stages the files in a copy of the current index, which keeps what the owner has staged."""
    git.detach_index()
    index = read_staged(git)
    if any(index.get(p) not in (prepared.before[p], prepared.after[p]) for p in prepared.after):
        raise writer.commit_conflict_error("One of these files was staged again")
    new = {path: entry for path, entry in prepared.after.items() if entry != index.get(path)}
    stage_files(git, new)
    require_only(new.keys(), differing_paths(index, read_staged(git)))
    # Until git has seen them on disk, its plumbing takes the new entries for modified.
    git("update-index", "-q", "--unmerged", "--ignore-submodules", "--refresh")


def _write_commit(git: PrivateGit, prepared: PreparedCommit) -> str:
    parents = ("-p", prepared.parent) if prepared.parent else ()
    text = f"{prepared.message}\n".encode()
    commit = git("commit-tree", *parents, prepared.tree, stdin=text).decode().strip()
    # The owner's `git gc --prune=now` may have removed the prepared objects.
    git("rev-list", "--objects", "--quiet", commit, "--not", *parents[1:], "--")
    return commit


@contextmanager
def _audit(audit_log: AuditLog, prepared: PreparedCommit, commit: str) -> Iterator[None]:
    details = _describe(prepared, commit).model_dump() | {"parent": prepared.parent}
    if prepared.new_branch:
        details["switchedFrom"] = _short_name(prepared.head_branch) or prepared.parent
    if prepared.workspace.is_draft:
        yield  # The log has the call. Only what leaves a draft changes the owner's repository.
        return
    facts: dict[str, Any] = {"workspace": prepared.workspace, "details": details}
    audit_log.record_first(AuditKind.COMMIT, **facts)
    try:
        yield
    except BaseException:
        audit_log.record(AuditKind.COMMIT, decision=AuditDecision.FAILED, **facts)
        raise


def _short_name(branch: str | None) -> str | None:
    return branch and escape_bytes(branch.removeprefix("refs/heads/"))


def _describe(prepared: PreparedCommit, commit: str) -> CommitResult:
    files = [prepared.repository.project.prefix + path for path in prepared.changed]
    return CommitResult(
        commit=commit,
        branch=_short_name(prepared.branch),
        file_count=len(files),
        files=[escape_bytes(path) for path in replies.fit_texts(files, FILES_CHARS)],
        withheld=prepared.withheld,
    )
