"""Finds the .c2cignore files that git holds for subfolders.

A folder that is removed, or is only on another branch, has no such file on disk. What it denied
must stay hidden all the same.
"""

import os
import re
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path

from hitch.git.private import PrivateGit
from hitch.git.repository import read_git_file
from hitch.policy.folder_config import DENY_FILE

MAX_COMMITS = 100_000

_OPTIONS = ("--raw", "-z", "--no-abbrev", "--no-renames", "--relative")
_PATHSPEC = f":(glob)*/**/{DENY_FILE}"
_RECORD = re.compile(rb":(\d+) (\d+) (\w+) (\w+) \w\0([^\0]+)\0")

# Each version's content, by its folder's prefix from the project.
DenyFiles = Mapping[str, frozenset[bytes]]


def read_deny_files_in_head(git: PrivateGit) -> DenyFiles:
    """Returns the versions in HEAD and in the index."""
    listed = _list_staged(git)
    if head := git.commit_id("HEAD"):
        listed += git("diff-tree", "-r", *_OPTIONS, git.empty_id("tree"), head, "--", _PATHSPEC)
    return _read_versions(git, listed, {})


def read_deny_files_in_history(git: PrivateGit) -> DenyFiles:
    """Returns every version on a branch, on a tag or staged. It searches each commit once."""
    slot = _cache_slot(git.work_tree / git.prefix, read_git_file(git.folder / "shallow"))
    refs = git("rev-parse", "--branches", "--tags", "--remotes").decode().split()
    tips = frozenset(filter(None, (git.head(), *refs)))
    searched, files = slot[0]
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
        slot[0] = tips, files
    return _read_versions(git, _list_staged(git), files)


def _list_staged(git: PrivateGit) -> bytes:
    return git("diff-index", "--cached", *_OPTIONS, git.empty_id("tree"), "--", _PATHSPEC)


@lru_cache(maxsize=32)
def _cache_slot(project: Path, shallow: bytes) -> list[tuple[frozenset[str], DenyFiles]]:
    """Returns the list that caches the searched tips and their files, until a clone is deepened."""
    return [(frozenset(), {})]


def _read_versions(git: PrivateGit, listed: bytes, known: DenyFiles) -> DenyFiles:
    """Returns the known files, and both sides of each change that git listed."""
    versions = {
        (os.fsdecode(path).removesuffix(DENY_FILE), blob.decode())
        for old_mode, new_mode, old, new, path in _RECORD.findall(listed)
        for mode, blob in ((old_mode, old), (new_mode, new))
        if mode.startswith(b"100")
    }
    files = dict(known)
    for folder, blob in versions:
        files[folder] = files.get(folder, frozenset()) | {git("cat-file", "blob", blob)}
    return files
