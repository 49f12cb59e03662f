"""The first step: the names of files that may match. rg walks by itself, so they are untrusted.

rg obeys no ignore file here. It does not know what git tracks, and would hide source.
"""

import os
import re
import time
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing, suppress
from itertools import islice

from hitch.errors import HitchError
from hitch.workspace.noise import Noise
from hitch.workspace.paths import WorkspacePath
from hitch.workspace.root import Kind
from hitch.workspace.search.ripgrep import Query, Ripgrep, Unfinished

# Most searches are over sooner than git could say what to skip.
PATIENCE_SECONDS = 0.2
# A batch is handed on when it is full or this old. Its files are all held open at once.
BATCH_SECONDS = 0.2
MAX_BATCH = 48
MAX_SURVEYED = 500
LARGE_FILE_BYTES = 10 * 1024 * 1024

# --count rather than --files-with-matches, whose output has no line ends and so waits in a buffer.
_WALK = ("--no-ignore", "--hidden", "--binary", "--count", "--null")
_REPORT = re.compile(rb"\./([^\0]+)\0(\d+)\r?\n")


def candidates(
    query: Query, noise: Noise, limit: int, deadline: float
) -> Generator[list[str], None, None]:
    """Batches of paths from `noise.start`. A path may come twice."""
    usual = _usually_skipped(noise)
    with closing(_Walk(query, noise.start, usual, limit, deadline)) as walk:
        yield from walk.batches(time.monotonic() + PATIENCE_SECONDS)
        if walk.is_done:
            return
        bulk = [_exactly(path) for path in _bulk(noise) if f"{_name(path)}/" not in usual]
        if not bulk:
            yield from walk.rest()
            return
    with closing(_Walk(query, noise.start, usual + bulk, limit, deadline)) as walk:
        yield from walk.rest()


class _Walk:
    def __init__(
        self,
        query: Query,
        folder: WorkspacePath,
        skipped: Iterable[str],
        limit: int,
        deadline: float,
    ) -> None:
        globs = (f"--glob=!{each}" for each in skipped)
        arguments = [*_WALK, f"--max-count={limit}", "--line-buffered", *globs, "./"]
        self._rg = Ripgrep(query, arguments, deadline, folder.location)
        self._deadline = deadline
        self._pending = b""
        # The matching lines that make a batch full. It grows whenever they were not enough.
        self._enough = limit
        self.is_done = False

    def batches(self, until: float) -> Iterator[list[str]]:
        names: list[str] = []
        lines = 0
        while not self.is_done and self._rg.is_ready_by(min(until, self._deadline)):
            data = self._rg.read(1 << 14) or b""
            self.is_done = not data
            self._pending += data
            while report := _REPORT.match(self._pending):
                self._pending = self._pending[report.end() :]
                names.append(os.fsdecode(report[1]))
                lines += int(report[2])
                if len(names) == MAX_BATCH or lines >= self._enough:
                    # These may well fill the reply, and rg would take every core meanwhile.
                    with self._rg.paused():
                        yield names
                    names, lines, self._enough = [], 0, self._enough + lines
        yield names

    def rest(self) -> Iterator[list[str]]:
        while not self.is_done:
            if time.monotonic() >= self._deadline:
                raise Unfinished("ran out of time")
            yield from self.batches(time.monotonic() + BATCH_SECONDS)

    def close(self) -> None:
        self._rg.close()


def _usually_skipped(noise: Noise) -> list[str]:
    """Only a saving: whatever rg reports is judged afterwards."""
    if noise.is_kept:
        return [".git/"]
    has_bytecode_rule = noise.start.rules.caches.decides("__pycache__", True)
    return [".git/", "node_modules/", ".venv/", *(["__pycache__/"] if has_bytecode_rule else [])]


def _bulk(noise: Noise) -> Iterator[str]:
    """The folders and large files nearest the top that are noise or denied."""
    level, room = [noise.start], MAX_SURVEYED
    while level and room:
        found = list(islice(((f, name) for f in level for name in _bulky_names(f)), room))
        room -= len(found)
        permitted = []
        for folder, name in found:
            with suppress(HitchError):
                permitted.append(folder.child(name))
        kept = noise.without(permitted)
        for path in {folder.prefix + name for folder, name in found}.difference(map(str, kept)):
            yield path.removeprefix(noise.start.prefix)
        level = [path for path in kept if path.kind is Kind.DIR]


def _bulky_names(folder: WorkspacePath) -> list[str]:
    try:
        with folder.folder() as descriptor, os.scandir(descriptor) as entries:
            # rg refuses a glob that is not UTF-8.
            return [each.name for each in entries if each.name.isprintable() and _is_bulky(each)]
    except (HitchError, OSError):
        return []


def _is_bulky(entry: os.DirEntry[str]) -> bool:
    is_dir = entry.is_dir(follow_symlinks=False)
    return is_dir or entry.stat(follow_symlinks=False).st_size > LARGE_FILE_BYTES


def _name(path: str) -> str:
    return path.rpartition("/")[2]


def _exactly(path: str) -> str:
    return "/" + re.sub(r"[\\*?\[\]{} ]", r"[\g<0>]", path)
