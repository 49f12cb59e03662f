"""From a draft to a commit on the branch.

The index is replaced first and the branch moves last, each in one step. A crash between the two
leaves the files staged, as after `git add`. The other order would leave their reversal staged.
"""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import accumulate
from pathlib import Path

from hitch.audit.log import AuditLog
from hitch.audit.records import AuditDecision, AuditKind
from hitch.common import replies
from hitch.common.errors import Code, HitchError
from hitch.common.filenames import escape_bytes
from hitch.common.values import Omissible, Value
from hitch.gate.commit.prepare import (
    PreparedCommit,
    differing_paths,
    read_staged,
    require_no_operation,
    require_only,
    require_writable,
    stage_files,
)
from hitch.gate.commit.writer import NEW_INDEX, OLD_INDEX, lock_index, note_ref_update
from hitch.git.owner_config import read_commit_identity
from hitch.git.private import PrivateGit, open_git
from hitch.git.process import disk_full_error
from hitch.git.reports import MAX_LINE_CHARS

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
        with lock_index(git_dir) as lock, open_git(repository) as anonymous:
            git = anonymous.given(**read_commit_identity(repository))
            require_no_operation(repository, git)
            if (git.branch(), git.head()) != (draft.branch, draft.parent):
                raise _conflict("HEAD has moved")
            _update_index(git, draft)
            commit = _commit(git, draft)
            note_ref_update(lock, draft.branch, commit)
            with (
                _audit(trail, draft, commit),
                _replace_index(git_dir / "index", git.folder / "index"),
            ):
                _move_head(git.with_real_refs(repository.layout), draft, commit)
    except OSError as error:
        hint = "The owner should check free space and permissions. Then try again."
        raise HitchError(Code.WRITE_FAILED, f"Git's index: {error.strerror}.", hint) from error
    return _describe(draft, commit)


def _update_index(git: PrivateGit, draft: PreparedCommit) -> None:
    """In a copy of the index as it is now, with whatever the owner has staged since."""
    git.detach_index()
    index = read_staged(git)
    if any(index.get(p) not in (draft.before[p], draft.after[p]) for p in draft.after):
        raise _conflict("One of these files was staged anew")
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


def _move_head(git: PrivateGit, draft: PreparedCommit, commit: str) -> None:
    reason = "commit (hitch): " + draft.message.splitlines()[0][:MAX_LINE_CHARS]
    try:
        # Only from the parent, which git checks while it holds the locks of HEAD and the branch.
        git("update-ref", "--create-reflog", "-m", reason, "HEAD", commit, draft.parent or "")
    except HitchError as error:
        if git.head() == commit:
            return
        # Git gives no reason when it cannot write a ref.
        free = shutil.disk_usage(draft.repository.layout.common_dir).free
        if error.code is Code.WRITE_FAILED or not free:
            raise disk_full_error() from error
        raise _conflict("The branch was moved or locked") from error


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


@contextmanager
def _replace_index(index: Path, updated: Path) -> Iterator[None]:
    """Both versions are written first, so that going back needs no free space."""
    new, old, existed = index.with_name(NEW_INDEX), index.with_name(OLD_INDEX), index.exists()
    _copy(updated, new)
    if existed:
        _copy(index, old)
    new.replace(index)
    try:
        yield
    except HitchError:
        if existed:
            old.replace(index)
        else:
            index.unlink()
        raise


def _copy(source: Path, target: Path) -> None:
    # With its time, by which git knows the entries that it has to look at again.
    shutil.copy2(source, target)
    with target.open("rb") as written:
        os.fsync(written.fileno())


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


def _conflict(what: str) -> HitchError:
    hint = "Look at git_status and git_log, then call again."
    return HitchError(Code.CONFLICT, f"{what} meanwhile. Nothing was committed.", hint)
