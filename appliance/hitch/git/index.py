"""Lists what a tree or the index holds. Paths start at the project, and are not yet filtered."""

import hashlib
import os
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import lru_cache

from hitch.common.errors import Code, HitchError
from hitch.git.private import PrivateGit, open_git
from hitch.git.repository import GitRepository

# The limits of a tree that is copied: into the filtered repository, or for a command to verify.
MAX_FILES = 100_000
MAX_BYTES = 512 * 2**20

SUBMODULE = 0o160000

_INDEX_RECORD = re.compile(
    r"(\d+) (\w+) \d\t([^\0]+)\0"
    r"  ctime: .*\n  mtime: (\d+):(\d+)\n  dev: .*\n  uid: .*\n  size: (\d+)\tflags: (\w+)\n"
)


@dataclass(frozen=True, slots=True)
class TreeEntry:
    path: str
    mode: int
    id: str

    @property
    def is_submodule(self) -> bool:
        return self.mode == SUBMODULE

    @property
    def policy_path(self) -> str:
        """Returns the path as policy checks it, for which a submodule is a folder."""
        return f"{self.path}/" if self.is_submodule else self.path


@dataclass(frozen=True, slots=True)
class IndexEntry(TreeEntry):
    """An entry with the time and size by which git knows an unchanged file without reading it."""

    seconds: int
    nanoseconds: int
    size: int
    # As git holds them in memory: the stage, intent-to-add, skip-worktree and so on.
    flags: int


class TrackedFiles:
    """The paths in one version of the index."""

    def __init__(self, files: Sequence[str] = (), links: Sequence[str] = ()) -> None:
        self.files = frozenset(files)
        self.links = links
        # Filled as they are asked for, and dropped with this version of the index.
        self.committed_blobs: dict[str, str | None] = {}
        self._folders: set[str] = set()
        for path in files:
            while path and (path := path.rpartition("/")[0]) not in self._folders:
                self._folders.add(path)

    def holds(self, path: str) -> bool:
        """Returns whether this is a tracked file, or a folder with one somewhere in it."""
        path = path.rstrip("/")
        return path in self.files or path in self._folders


def list_tree(git: PrivateGit, tree: str | None) -> list[TreeEntry]:
    """Returns a tree's files in git's order. `tree` is None before the first commit."""
    return list_tree_entries(git, "-r", tree) if tree else []


def list_tree_entries(git: PrivateGit, *arguments: str) -> list[TreeEntry]:
    found = []
    for record in git.records("ls-tree", "-z", *arguments):
        facts, _, path = record.partition("\t")
        mode, _, object_id = facts.split()
        found.append(TreeEntry(path, int(mode, 8), object_id))
    return found


def list_index(git: PrivateGit) -> list[IndexEntry]:
    listed = os.fsdecode(git("ls-files", "-z", "--stage", "--debug"))
    found = [
        IndexEntry(path, int(mode, 8), object_id, int(s), int(ns), int(size), int(flags, 16))
        for mode, object_id, path, s, ns, size, flags in _INDEX_RECORD.findall(listed)
    ]
    if len(found) != listed.count("\0"):
        message = "This version of git lists the index in a form that hitch does not know."
        raise HitchError(Code.GIT_FAILED, message, "The owner has to update hitch.")
    return found


def read_tracked_files(repository: GitRepository) -> TrackedFiles:
    """Returns the tracked paths. Git is asked again only when the index has been rewritten."""
    try:
        status = (repository.layout.git_dir / "index").stat()
    except FileNotFoundError:
        return TrackedFiles()
    stamp = (status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    slot = _cache_slot(repository.project.location, stamp)
    if not slot:
        with open_git(repository) as git:
            entries = [line.split("\t", 1) for line in git.records("ls-files", "--stage", "-z")]
        links = [path for facts, path in entries if facts.startswith("120000")]
        slot.append(TrackedFiles([path for _, path in entries], links))
    return slot[0]


@lru_cache(maxsize=8)
def _cache_slot(project: str, stamp: tuple[int, ...]) -> list[TrackedFiles]:
    """Returns the list that caches the answer for one version of one index."""
    return []


def check_blob_sizes(git: PrivateGit, entries: Collection[TreeEntry]) -> dict[str, int]:
    """Returns each blob's size by id, in order. Raises if one is missing or they are too large."""
    blobs = [entry.id for entry in entries if not entry.is_submodule]
    if len(blobs) > MAX_FILES:
        raise _too_large_error()
    asked = "".join(f"{blob}\n" for blob in blobs).encode()
    answers = git("cat-file", "--buffer", "--batch-check=%(objecttype) %(objectsize)", stdin=asked)
    lines = answers.splitlines()
    if not all(line.startswith(b"blob ") for line in lines):
        hint = "The owner should run `git fsck`. A partial clone needs the files of HEAD."
        raise HitchError(Code.GIT_FAILED, "The repository lacks a file's content.", hint)
    sizes = [int(line.removeprefix(b"blob ")) for line in lines]
    if sum(sizes) > MAX_BYTES:
        raise _too_large_error()
    return dict(zip(blobs, sizes, strict=True))


def _too_large_error() -> HitchError:
    message = (
        f"The tree has over {MAX_FILES:,} files or {MAX_BYTES // 2**20} MiB, and is not copied."
    )
    return HitchError(Code.TOO_LARGE, message, "Use run_command, then commit without `verify`.")


def matches_blob(data: bytes, blob_id: str) -> bool:
    """Returns whether `data` is that blob's content, which git may have stored with LF endings."""
    algorithm = "sha1" if len(blob_id) == 40 else "sha256"
    return any(
        hashlib.new(algorithm, b"blob %d\0%s" % (len(each), each)).hexdigest() == blob_id
        for each in (data, data.replace(b"\r\n", b"\n"))
    )
