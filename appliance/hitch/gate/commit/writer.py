"""The calls that lock and replace a repository's index, and move or create its branch.

Only the gate may import this module. hitch marks its own `index.lock`, so that after a crash it can
tell that lock from one that the owner's git holds.
"""

import fcntl
import os
import shutil
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import BinaryIO

from hitch.common.errors import Code, HitchError
from hitch.git.private import PrivateGit
from hitch.git.process import disk_full_error
from hitch.git.reports import MAX_LINE_CHARS
from hitch.git.repository import GitLayout, read_git_file

# An editor's `git status` holds the lock for a moment, and often.
WAIT_SECONDS = 3.0

# Whoever holds the lock may keep two versions of the index beside it.
_NEW_INDEX, _OLD_INDEX = "index.hitch-new", "index.hitch-old"

_LOCK_NAME = "index.lock"
_MARK = b"hitch is committing. If it is not running, this file can be removed.\n"
# Git makes its own locks writable. So the mode marks ours before anything is written in it.
_MODE = 0o444
# No living process keeps an unmarked lock, or the lock of a ref, for so long.
_STALE_SECONDS = 0.5
# The longest time from `note_ref_update` until git takes its locks for that update.
_MOVE_SECONDS = 5
_MAX_BYTES = 8192


@contextmanager
def lock_index(git_dir: Path) -> Iterator[BinaryIO]:
    """Holds `index.lock`, as git does, and marks it as hitch's."""
    with _create_lock(git_dir / _LOCK_NAME) as lock:
        try:
            # The kernel releases this when the process dies, so a stale lock has no flock.
            fcntl.flock(lock, fcntl.LOCK_EX)
            lock.write(_MARK)
            yield lock
        finally:
            _remove_lock(git_dir / _LOCK_NAME, lock)


def note_ref_update(lock: BinaryIO, branch: str | None, commit: str) -> None:
    """Notes the coming ref update in the lock, since a crash would leave git's ref locks too."""
    lock.write(os.fsencode(f"{commit} {branch or 'HEAD'}"))


@contextmanager
def replace_index(index: Path, updated: Path) -> Iterator[None]:
    """Replaces the index, and restores it if the body fails.

    Both versions are written first, so that restoring needs no free space.
    """
    new, old, existed = index.with_name(_NEW_INDEX), index.with_name(_OLD_INDEX), index.exists()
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


def move_head(
    git: PrivateGit, layout: GitLayout, commit: str, parent: str | None, message: str
) -> None:
    """Moves HEAD from `parent` to `commit`, and refuses if it is no longer at `parent`."""
    git, reason = git.with_real_refs(layout), _describe_commit(message)
    try:
        # Only from the parent, which git checks while it holds the locks of HEAD and the branch.
        git("update-ref", "--create-reflog", "-m", reason, "HEAD", commit, parent or "")
    except HitchError as error:
        if git.head() != commit:
            raise _ref_error(layout, error, "The branch was moved or locked") from error


def set_branch(
    git: PrivateGit,
    layout: GitLayout,
    branch: str,
    commit: str,
    message: str,
    old: str | None = None,
) -> None:
    """Creates `branch` at `commit`, or moves it there from `old`. Git checks that under a lock."""
    git, reason = git.with_real_refs(layout), _describe_commit(message)
    try:
        git("update-ref", "--no-deref", "--create-reflog", "-m", reason, branch, commit, old or "")
    except HitchError as error:
        raise _ref_error(
            layout, error, f"The branch was {'moved' if old else 'created'} or locked"
        ) from error


def add_objects(git: PrivateGit, pack: bytes) -> None:
    """Adds a pack's objects, if each passes the checks of `git fsck`."""
    git("unpack-objects", "-q", "--strict", stdin=pack)


def switch_head(git: PrivateGit, layout: GitLayout, branch: str, commit: str) -> None:
    """Puts HEAD on the branch that was just created at `commit`, or else removes that branch."""
    git = git.with_real_refs(layout)
    try:
        old, new = (
            str(ref).removeprefix("refs/heads/") for ref in (git.branch() or git.head(), branch)
        )
        # `git switch -` looks for these words in the reflog.
        git("symbolic-ref", "-m", f"checkout: moving from {old} to {new}", "HEAD", branch)
    except HitchError as error:
        if git.branch() != branch:
            git("update-ref", "--no-deref", "-d", branch, commit)
            raise _ref_error(layout, error, "HEAD was locked") from error


def _describe_commit(message: str) -> str:
    return "commit (hitch): " + message.splitlines()[0][:MAX_LINE_CHARS]


def _ref_error(layout: GitLayout, error: HitchError, conflict: str) -> HitchError:
    # Git gives no reason when it cannot write a ref.
    is_full = error.code is Code.WRITE_FAILED or not shutil.disk_usage(layout.common_dir).free
    return disk_full_error() if is_full else commit_conflict_error(conflict)


def commit_conflict_error(what: str) -> HitchError:
    hint = "Look at git_status and git_log, then call again."
    return HitchError(Code.CONFLICT, f"{what} meanwhile. Nothing was committed.", hint)


def clear_stale_lock(git_dir: Path, common_dir: Path) -> None:
    """Removes the locks that a dead hitch left. It never touches those of the owner's git."""
    path = git_dir / _LOCK_NAME
    if not path.is_file():
        return
    with suppress(OSError), path.open("rb") as lock:
        if not os.fstat(lock.fileno()).st_size:
            _wait_until_old(path)
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        text, status = lock.read(_MAX_BYTES), os.fstat(lock.fileno())
        if text.startswith(_MARK) or not (text or status.st_mode & 0o222):
            commit, _, branch = text.removeprefix(_MARK).partition(b" ")
            if branch:
                values = (b"", commit, b"ref: " + branch)
                for ref in (git_dir / "HEAD", common_dir / os.fsdecode(branch)):
                    _clear_ref_lock(Path(f"{ref}.lock"), values, status.st_mtime)
            _remove_lock(path, lock)


def _clear_ref_lock(path: Path, values: tuple[bytes, ...], noted_at: float) -> None:
    """Removes a ref's lock if it was made just after the note and holds one of `values`."""
    with suppress(FileNotFoundError):
        _wait_until_old(path)
        is_timely = 0 <= path.lstat().st_mtime - noted_at <= _MOVE_SECONDS
        if is_timely and read_git_file(path).strip() in values:
            path.unlink()


def _wait_until_old(path: Path) -> None:
    age = time.time() - path.lstat().st_mtime
    time.sleep(min(max(_STALE_SECONDS - age, 0), _STALE_SECONDS))


def _create_lock(path: Path) -> BinaryIO:
    deadline = time.monotonic() + WAIT_SECONDS
    while True:
        with suppress(FileExistsError):
            return open(path, "xb", buffering=0, opener=partial(os.open, mode=_MODE))
        if time.monotonic() > deadline:
            raise HitchError(
                Code.BUSY,
                "Another git process holds the index. Nothing was committed.",
                f"Try again. If no git is running, the owner has to remove .git/{_LOCK_NAME}.",
            )
        time.sleep(0.02)


def _remove_lock(path: Path, lock: BinaryIO) -> None:
    """Removes the lock, unless someone has replaced it with their own."""
    with suppress(FileNotFoundError):
        if os.path.samestat(os.fstat(lock.fileno()), path.lstat()):
            for name in (_NEW_INDEX, _OLD_INDEX):
                path.with_name(name).unlink(missing_ok=True)
            path.unlink()


def _copy(source: Path, target: Path) -> None:
    # Keep the time: git uses it to find the entries that it has to check again.
    shutil.copy2(source, target)
    with target.open("rb") as written:
        os.fsync(written.fileno())
