"""Decides what to leave out of the snapshot of a project that is too large to copy whole."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass

from hitch.common import replies
from hitch.common.errors import Code, HitchError
from hitch.git.index import TrackedFiles, read_tracked_files
from hitch.git.repository import find_repository
from hitch.launcher.containers.spec import MB
from hitch.snapshots.file_changes import folders_above
from hitch.workspace.registry import Workspace
from hitch.workspace.scanning import Scan
from hitch.workspace.watching import ABSENT, read_stamp

# Each file counts as whole blocks, so the limit on bytes also limits the number of files.
BLOCK_BYTES = 4096
MAX_LEFT_OUT = 1000

_NAMED = 3
_SAMPLED_FILES = 20


@dataclass
class LeftOutEntry:
    """A file or folder that is not copied. Nothing watches such a folder."""

    size: int
    # The sizes of its largest files, which cheaply tell when it is worth measuring again.
    largest: Mapping[str, int]


def size_on_disk(size: int) -> int:
    return (size // BLOCK_BYTES + 1) * BLOCK_BYTES


def choose_left_out(
    workspace: Workspace, scan: Scan, sizes: Mapping[str, int], limit: int
) -> dict[str, LeftOutEntry]:
    """Returns the largest entries that git does not track, until the rest fits.

    Those are data or output. If the tracked files alone are too large, it raises.
    """
    tracked, files = _read_tracked(workspace, scan), defaultdict[str, Counter[str]](Counter)
    for path, size in sizes.items():
        if not tracked.holds(path):
            outermost = next(p for p in (*folders_above([path]), path) if not tracked.holds(p))
            files[outermost][path] = size
    untracked = Counter({path: inside.total() for path, inside in files.items()})
    left_out, total = {}, sum(sizes.values())
    for path, size in untracked.most_common(MAX_LEFT_OUT):
        if total > limit:
            left_out[path] = LeftOutEntry(size, dict(files[path].most_common(_SAMPLED_FILES)))
            total -= size
    if total > limit:
        raise _too_large_error(scan, sizes, limit)
    return left_out


def choose_taken_back(
    workspace: Workspace, scan: Scan, left_out: Mapping[str, LeftOutEntry], room: int
) -> list[str]:
    """Returns the entries to consider again: those that now fit, have shrunk, or are tracked."""
    tracked, taken = _read_tracked(workspace, scan), []
    for path, entry in sorted(left_out.items(), key=lambda item: item[1].size):
        room -= entry.size
        if room >= 0 or tracked.holds(path) or _has_shrunk(scan, entry):
            taken.append(path)
    return taken


def _has_shrunk(scan: Scan, entry: LeftOutEntry) -> bool:
    root, prefix = scan.project.root.descriptor, scan.project.prefix
    stamps = ((read_stamp(root, prefix + path), size) for path, size in entry.largest.items())
    return any(now == ABSENT or size_on_disk(now[1]) < size for now, size in stamps)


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
