"""Finds the .c2cignore files that git holds for subfolders.

A folder that is removed, or is only on another branch, has no such file on disk. What it denied
must stay hidden all the same, also after the folder has been made again.
"""

import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from hitch.git.private import PrivateGit
from hitch.git.repository import read_git_file, read_stamp
from hitch.policy.folder_config import DENY_FILE

MAX_COMMITS = 100_000

_OPTIONS = ("--raw", "-z", "--no-abbrev", "--no-renames", "--relative")
_PATHSPEC = f":(glob)*/**/{DENY_FILE}"
_REF_TABLES = "reftable/tables.list"
_RECORD = re.compile(rb":(\d+) (\d+) (\w+) (\w+) \w\0([^\0]+)\0")

# Each version's content, by its folder's prefix from the project.
DenyFiles = Mapping[str, frozenset[bytes]]


def read_deny_files_in_head(git: PrivateGit) -> DenyFiles:
    """Returns the versions in HEAD and in the index. It looks again only if either has changed."""
    cache, index = _get_cache(git), git.real_index or git.folder / "index"
    # Asking git for HEAD would add a tenth to the time of a diff.
    named = read_git_file(git.folder / "HEAD")
    branch = os.fsdecode(named).removeprefix("ref: ").strip().replace("\0", "")
    refs = [git.folder / name for name in (branch, "packed-refs", _REF_TABLES)]
    state = named, *map(read_stamp, (index, index.parent / _REF_TABLES, *refs))
    known_state, files = cache.in_head
    if state != known_state:
        empty = git.empty_id("tree")
        real = git.with_env(GIT_INDEX_FILE=index)
        listed = real("diff-index", "--cached", *_OPTIONS, empty, "--", _PATHSPEC)
        if head := git.commit_id("HEAD"):
            listed += git("diff-tree", "-r", *_OPTIONS, empty, head, "--", _PATHSPEC)
        files = _read_versions(git, listed, {})
        cache.in_head = state, files
    return files


def read_deny_files_in_history(git: PrivateGit) -> DenyFiles:
    """Returns every version on a branch, on a tag or staged. It searches each commit once."""
    cache = _get_cache(git)
    refs = git("rev-parse", "--branches", "--tags", "--remotes").decode().split()
    tips = frozenset(filter(None, (git.head(), *refs)))
    searched, files = cache.in_history
    if tips - searched:
        asked = "".join([*(f"{t}\n" for t in tips), *(f"^{t}\n" for t in searched)]).encode()
        limit = f"--max-count={MAX_COMMITS}"
        commits = git("rev-list", "--ignore-missing", limit, "--stdin", stdin=asked)
        options = (
            "--stdin",
            "-r",
            "--root",
            "--diff-merges=first-parent",
            "--no-commit-id",
            *_OPTIONS,
        )
        listed = git("diff-tree", *options, "--", _PATHSPEC, stdin=commits)
        files = _read_versions(git, listed, files)
        cache.in_history = tips, files
    current = read_deny_files_in_head(git)
    return {**files, **{f: found | files.get(f, frozenset()) for f, found in current.items()}}


@dataclass
class _DenyFileCache:
    # HEAD and the index as they were, and their files.
    in_head: tuple[object, DenyFiles] = (None, {})
    # The tips that were searched, and their files.
    in_history: tuple[frozenset[str], DenyFiles] = (frozenset(), {})


def _get_cache(git: PrivateGit) -> _DenyFileCache:
    """Returns the project's cache, which lasts until a shallow clone is deepened."""
    return _make_cache(git.work_tree / git.prefix, read_git_file(git.folder / "shallow"))


@lru_cache(maxsize=32)
def _make_cache(project: Path, shallow: bytes) -> _DenyFileCache:
    return _DenyFileCache()


def _read_versions(git: PrivateGit, listed: bytes, known: DenyFiles) -> DenyFiles:
    """Returns the known files, and both sides of each change that git listed."""
    versions = {
        (os.fsdecode(path).removesuffix(DENY_FILE), blob.decode())
        for old_mode, new_mode, old, new, path in _RECORD.findall(listed)
        for mode, blob in ((old_mode, old), (new_mode, new))
        # A file that is only intended to be added has the empty blob, which git need not have.
        if mode.startswith(b"100") and blob.decode() != git.empty_id("blob")
    }
    files = dict(known)
    for folder, blob in versions:
        files[folder] = files.get(folder, frozenset()) | {git("cat-file", "blob", blob)}
    return files
