"""Lists the files that a diff or a commit changes, and finds the hidden ones among them."""

import os
from collections.abc import Iterable, Sequence
from itertools import accumulate
from typing import NamedTuple

from hitch.common.errors import Code, HitchError
from hitch.git.path_filter import GitPathFilter
from hitch.git.private import PrivateGit

# They are given to git as arguments. A denied folder counts once.
MAX_HIDDEN_PATHS = 2000

RAW_OPTIONS = (
    *("--raw", "-z"),
    # Nothing outside the folder where git runs, which is the workspace's part of the work tree.
    "--relative",
    # Git reports an unmerged path in a bare line that belongs to no file's section.
    "--diff-filter=u",
    # To see changes inside a submodule, git would run there under the submodule's own config.
    "--ignore-submodules=dirty",
)


class DiffPair(NamedTuple):
    """A changed file, relative to the project. Its two names differ for a rename or a copy."""

    # Git's letter, such as M for modified or R for renamed.
    status: str
    source: str
    path: str
    # None for a side that is absent, or that git read from the disk.
    old_blob: str | None
    new_blob: str | None

    def is_permitted(self, path_filter: GitPathFilter) -> bool:
        sides = [(self.source, self.old_blob), (self.path, self.new_blob)]
        return all(
            path_filter.permits_version(path, blob) if blob else path_filter.permits(path)
            for path, blob in sides
        )


def parse_raw(output: bytes) -> tuple[list[DiffPair], bytes]:
    """Splits `--raw --patch` output into the raw records, whose names are exact, and the patch."""
    pairs, end = _parse_pairs(output, 0)
    return pairs, output[end:].removeprefix(b"\0")


def list_changes(
    git: PrivateGit, commits: Sequence[str], *options: str
) -> dict[str, list[DiffPair]]:
    """Returns the changes of each commit that has some. A merge has none, as in `git log`."""
    if not commits:
        return {}
    asked = "".join(f"{commit}\n" for commit in commits).encode()
    output = git("diff-tree", "--stdin", "-r", "--root", *RAW_OPTIONS, *options, stdin=asked)
    changes, position = {}, 0
    while position < len(output):
        commit, position = _read_field(output, position)
        changes[commit], position = _parse_pairs(output, position)
    return changes


def find_withheld(
    git: PrivateGit, path_filter: GitPathFilter, commits: Sequence[str]
) -> dict[str, frozenset[str]]:
    """Returns the paths that a commit's diff would withhold, for each commit that has some."""
    changes = list_changes(git, commits, "--no-renames", "--", ".")
    affected = [
        commit
        for commit, pairs in changes.items()
        if not all(pair.is_permitted(path_filter) for pair in pairs)
    ]
    return {
        commit: frozenset(
            path
            for pair in pairs
            if not pair.is_permitted(path_filter)
            for path in ((pair.source, pair.path) if pair.status == "R" else (pair.path,))
        )
        for commit, pairs in list_changes(git, affected, "--find-copies", "--", ".").items()
    }


def shorten_paths(path_filter: GitPathFilter, hidden: Iterable[str]) -> list[str]:
    """Returns the paths, with a denied folder in place of all that it holds."""
    paths = set()
    for path in hidden:
        folders = accumulate(f"{name}/" for name in path.split("/")[:-1])
        paths.add(next((each for each in folders if not path_filter.permits(each)), path))
    if len(paths) > MAX_HIDDEN_PATHS:
        message = f"Over {MAX_HIDDEN_PATHS:,} hidden files change there, too many to leave out."
        raise HitchError(Code.TOO_LARGE, message, "Choose another range of commits.")
    return sorted(paths)


def exclude_paths(path_filter: GitPathFilter, hidden: Iterable[str]) -> list[str]:
    """Returns the pathspecs that keep git from reading these files."""
    return [f":(exclude,literal){path}" for path in shorten_paths(path_filter, hidden)]


def _parse_pairs(output: bytes, position: int) -> tuple[list[DiffPair], int]:
    pairs = []
    while output.startswith(b":", position):
        facts, position = _read_field(output, position)
        *_, old, new, status = facts.split(" ")
        source, position = _read_field(output, position)
        path = source
        if status[0] in "RC":
            path, position = _read_field(output, position)
        blobs = (blob if blob.strip("0") else None for blob in (old, new))
        pairs.append(DiffPair(status[0], source, path, *blobs))
    return pairs, position


def _read_field(output: bytes, start: int) -> tuple[str, int]:
    end = output.index(b"\0", start)
    return os.fsdecode(output[start:end]), end + 1
