"""Git opens files by name, and so follows a symlink that takes a name's place for a moment.

Moving an entry away or back changes its ctime, by which such a swap is known afterwards.
"""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from hitch.errors import Code, HitchError
from hitch.workspace.git.process import MAX_OUTPUT_BYTES
from hitch.workspace.paths import WorkspacePath
from hitch.workspace.root import Kind

# A file's times come from a clock that lags by up to one tick.
TICK_NS = 20_000_000

_ADDED = re.compile(rb"\n\+([^\n]*)")


@contextmanager
def unmoved(project: WorkspacePath, paths: Iterable[str]) -> Iterator[None]:
    ways = {way for path in paths for way in _ways(project, path)}
    before = {way: _mark(project, way) for way in ways}
    yield
    if any(_mark(project, way) != mark for way, mark in before.items()):
        message = "These files or their folders changed while git read them. Nothing was committed."
        raise HitchError(Code.CONFLICT, message, "Call again.")


def is_genuine(project: WorkspacePath, path: str, section: bytes, since_ns: int) -> bool:
    """Whether the lines that a diff adds are that file's own. Its others are from git's objects."""
    heading, _, hunks = section.partition(b"\n@@")
    if not hunks or b" 160000\n" in heading:
        return True
    marks = (_mark(project, way) for way in _ways(project, path))
    if all(mark and mark[1] < since_ns - TICK_NS for mark in marks):
        return True
    added = {line.rstrip(b"\r") for line in _ADDED.findall(hunks)}
    return added <= {line.rstrip(b"\r") for line in _lines(project, path)}


def _ways(project: WorkspacePath, path: str) -> list[tuple[str, ...]]:
    parts = (*project.parts, *path.split("/"))
    return [parts[:depth] for depth in range(1, len(parts) + 1)]


def _mark(project: WorkspacePath, way: tuple[str, ...]) -> tuple[int, int] | None:
    try:
        status = project.root.look(way)
    except OSError:
        return None
    return (status.st_ino, status.st_ctime_ns) if status else None


def _lines(project: WorkspacePath, path: str) -> list[bytes]:
    try:
        entry = project.descend(path)
        if entry.kind is Kind.LINK:
            return os.fsencode(entry.link_target()).split(b"\n")
        with entry.open() as stream:
            return stream.read(MAX_OUTPUT_BYTES).split(b"\n")
    except HitchError:
        return []
