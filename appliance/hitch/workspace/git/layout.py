"""Where a work tree keeps git's data, learnt without running git."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from hitch.errors import Code, HitchError
from hitch.policy.rules import is_git_folder

MAX_FILE_BYTES = 4 * 2**20

_WORK_TREE = re.compile(rb'^\s*worktree\s*=\s*"?(.*?)"?\s*$', re.I | re.M)


@dataclass(frozen=True)
class Layout:
    work_tree: Path
    # HEAD and the index.
    git_dir: Path
    # Objects, refs and config. It differs from `git_dir` only for a linked worktree.
    common_dir: Path

    @property
    def config_files(self) -> tuple[Path, Path]:
        return self.common_dir / "config", self.git_dir / "config.worktree"


def layout_at(work_tree: Path) -> Layout | None:
    """None when `.git` is a pointer that cannot be believed.

    A pointer can name any repository on the machine, so that repository has to point back.
    """
    entry = work_tree / ".git"
    if entry.is_symlink():
        return None
    if entry.is_dir():
        return Layout(work_tree, entry, entry)
    git_dir = _named(work_tree, contents(entry).removeprefix(b"gitdir: "))
    if git_dir.parent.name == "worktrees":
        layout = Layout(work_tree, git_dir, git_dir.parent.parent)
        points_back = _named(git_dir, contents(git_dir / "gitdir")) == entry
    else:
        layout = Layout(work_tree, git_dir, git_dir)
        claims = (c for file in layout.config_files for c in _WORK_TREE.findall(contents(file)))
        points_back = any(_named(git_dir, claim) == work_tree for claim in claims)
    return layout if points_back and is_git_folder(os.listdir(layout.common_dir)) else None


def contents(path: Path) -> bytes:
    """One of git's small files. As for git, one that is not there is empty."""
    try:
        if not path.is_file():
            return b""
        with path.open("rb") as stream:
            data = stream.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise _unreadable(path, f"cannot be read: {error.strerror}") from error
    if len(data) > MAX_FILE_BYTES:
        raise _unreadable(path, f"is over {MAX_FILE_BYTES} bytes")
    return data


def _named(folder: Path, line: bytes) -> Path:
    name = line.partition(b"\0")[0].rstrip(b"\r\n")
    return Path(os.path.realpath(folder / os.fsdecode(name)))


def _unreadable(path: Path, problem: str) -> HitchError:
    message = f"Git's file {path.name} {problem}."
    return HitchError(Code.GIT_FAILED, message, "The owner has to repair that file.")
