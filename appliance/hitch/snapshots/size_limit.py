"""Decides what to leave out of the snapshot of a project that is too large to copy whole."""

import stat
from collections import Counter
from collections.abc import Mapping
from contextlib import suppress

from hitch.common import replies
from hitch.common.errors import Code, HitchError
from hitch.git.index import TrackedFiles, read_tracked_files
from hitch.git.repository import find_repository
from hitch.launcher.containers.spec import MB
from hitch.snapshots.file_changes import folders_above
from hitch.workspace.registry import Workspace
from hitch.workspace.scanning import Scan

# Each file counts as whole blocks, so the limit on bytes also limits the number of files.
BLOCK_BYTES = 4096
MAX_LEFT_OUT = 1000

_NAMED = 3


def size_on_disk(size: int) -> int:
    return (size // BLOCK_BYTES + 1) * BLOCK_BYTES


def choose_left_out(
    workspace: Workspace, scan: Scan, sizes: Mapping[str, int], limit: int
) -> dict[str, int]:
    """Returns the sizes of the largest entries that git does not track, until the rest fits.

    Those are data or output. If the tracked files alone are too large, it raises.
    """
    tracked, untracked = _read_tracked(workspace, scan), Counter[str]()
    for path, size in sizes.items():
        if not tracked.holds(path):
            outermost = next(p for p in (*folders_above([path]), path) if not tracked.holds(p))
            untracked[outermost] += size
    left_out, total = {}, sum(sizes.values())
    for path, size in untracked.most_common(MAX_LEFT_OUT):
        if total > limit:
            left_out[path] = size
            total -= size
    if total > limit:
        raise _too_large_error(scan, sizes, limit)
    return left_out


def choose_taken_back(scan: Scan, left_out: Mapping[str, int], room: int) -> list[str]:
    """Returns those of the entries that were left out which now fit, the smallest first."""
    sizes, taken = dict(left_out), []
    for path in left_out:
        status = scan.project.root.lstat((*scan.project.parts, *path.split("/")))
        if status and not stat.S_ISDIR(status.st_mode):
            sizes[path] = size_on_disk(status.st_size)
    for path in sorted(sizes, key=sizes.__getitem__):
        if (room := room - sizes[path]) >= 0:
            taken.append(path)
    return taken


def _read_tracked(workspace: Workspace, scan: Scan) -> TrackedFiles:
    with suppress(HitchError):
        if repository := find_repository(workspace, scan.project):
            return read_tracked_files(repository)
    return TrackedFiles()


def _too_large_error(scan: Scan, sizes: Mapping[str, int], limit: int) -> HitchError:
    top_level = Counter[str]()
    for path, size in sizes.items():
        top_level[path.partition("/")[0]] += size
    largest = ", ".join(
        f"{replies.head(name, 80)} ({size // MB:,} MB)"
        for name, size in top_level.most_common(_NAMED)
    )
    return HitchError(
        Code.TOO_LARGE,
        f"A command needs a copy of its project. This one takes {top_level.total() // MB:,} MB, "
        f"over sandbox.project_mb={limit // MB}. The largest entries are {largest}.",
        "The owner can name bulky folders in a .c2cignore, or raise that limit. "
        "Reading, search and patches still work.",
    )
