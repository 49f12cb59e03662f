"""What a tree or the index holds. Paths are relative to the project, and not yet screened."""

import os
import re
from collections.abc import Collection
from dataclasses import dataclass

from hitch.errors import Code, HitchError
from hitch.workspace.git.private import Git
from hitch.workspace.git.process import records

# Of a tree that is copied: into the stand-in repository, or out for a command to verify.
MAX_FILES = 100_000
MAX_BYTES = 512 * 2**20

SUBMODULE = 0o160000

_INDEXED = re.compile(
    r"(\d+) (\w+) \d\t([^\0]+)\0"
    r"  ctime: .*\n  mtime: (\d+):(\d+)\n  dev: .*\n  uid: .*\n  size: (\d+)\tflags: (\w+)\n"
)


@dataclass(frozen=True, slots=True)
class Entry:
    path: str
    mode: int
    id: str

    @property
    def is_submodule(self) -> bool:
        return self.mode == SUBMODULE

    @property
    def judged_path(self) -> str:
        """To policy, a submodule is a folder."""
        return f"{self.path}/" if self.is_submodule else self.path


@dataclass(frozen=True, slots=True)
class Indexed(Entry):
    """With what git last saw on disk, by which it knows an unchanged file without reading it."""

    seconds: int
    nanoseconds: int
    size: int
    # As git holds them in memory: the stage, intent-to-add, skip-worktree and so on.
    flags: int


def in_tree(git: Git, tree: str | None) -> list[Entry]:
    """In git's order. `tree` is None before the first commit."""
    found = []
    for record in records(git("ls-tree", "-r", "-z", tree)) if tree else ():
        facts, _, path = record.partition("\t")
        mode, _, object_id = facts.split()
        found.append(Entry(path, int(mode, 8), object_id))
    return found


def in_index(git: Git) -> list[Indexed]:
    listed = os.fsdecode(git("ls-files", "-z", "--stage", "--debug"))
    found = [
        Indexed(path, int(mode, 8), object_id, int(s), int(ns), int(size), int(flags, 16))
        for mode, object_id, path, s, ns, size, flags in _INDEXED.findall(listed)
    ]
    if len(found) != listed.count("\0"):
        message = "This version of git lists the index in a form that hitch does not know."
        raise HitchError(Code.GIT_FAILED, message, "The owner has to update hitch.")
    return found


def blob_sizes(git: Git, entries: Collection[Entry]) -> dict[str, int]:
    """By id, in the order given. A missing blob is an error, and so is too much to copy."""
    blobs = [entry.id for entry in entries if not entry.is_submodule]
    if len(blobs) > MAX_FILES:
        raise _too_large()
    asked = "".join(f"{blob}\n" for blob in blobs).encode()
    answers = git("cat-file", "--buffer", "--batch-check=%(objecttype) %(objectsize)", stdin=asked)
    lines = answers.splitlines()
    if not all(line.startswith(b"blob ") for line in lines):
        hint = "The owner should run `git fsck`. A partial clone needs the files of HEAD."
        raise HitchError(Code.GIT_FAILED, "The repository lacks a file's content.", hint)
    sizes = [int(line.removeprefix(b"blob ")) for line in lines]
    if sum(sizes) > MAX_BYTES:
        raise _too_large()
    return dict(zip(blobs, sizes, strict=True))


def _too_large() -> HitchError:
    message = (
        f"The tree has over {MAX_FILES:,} files or {MAX_BYTES // 2**20} MiB, and is not copied."
    )
    return HitchError(Code.TOO_LARGE, message, "Use run_command, then commit without `verify`.")
