"""Has rg walk a folder and name the files that may match. The names are untrusted.

It obeys no ignore file, since it does not know what git tracks and would hide source.
"""

import os
import re
import time
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing, suppress
from itertools import islice

from hitch.common.errors import HitchError
from hitch.reading.listing import NoiseFilter
from hitch.reading.ripgrep import Ripgrep, SearchQuery, SearchUnfinished
from hitch.workspace.paths import WorkspacePath
from hitch.workspace.root import FileKind

# How long rg runs before git is asked what to skip. Most searches end sooner than git answers.
PATIENCE_SECONDS = 0.2
# A batch is handed on when it is full or this old. Its files are all held open at once.
BATCH_SECONDS = 0.2
MAX_BATCH = 48
MAX_SCANNED = 500
LARGE_FILE_BYTES = 10 * 1024 * 1024

# --count rather than --files-with-matches, whose output has no line ends and so waits in a buffer.
_WALK = ("--no-ignore", "--hidden", "--binary", "--count", "--null")
_REPORT = re.compile(rb"\./([^\0]+)\0(\d+)\r?\n")


def find_candidates(
    query: SearchQuery, noise: NoiseFilter, limit: int, deadline: float
) -> Generator[list[str], None, None]:
    """Yields batches of paths, relative to `noise.start`. A path may come twice."""
    usual = _usually_skipped(noise)
    with closing(_CandidateWalk(query, noise.start, usual, limit, deadline)) as walk:
        yield []  # The caller can do other work while rg starts.
        yield from walk.batches(time.monotonic() + PATIENCE_SECONDS)
        if walk.is_done:
            return
        skippable = [
            _literal_glob(path)
            for path in _find_skippable(noise)
            if f"{_base_name(path)}/" not in usual
        ]
        if not skippable:
            yield from walk.rest()
            return
    with closing(_CandidateWalk(query, noise.start, usual + skippable, limit, deadline)) as walk:
        yield from walk.rest()


class _CandidateWalk:
    def __init__(
        self,
        query: SearchQuery,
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
                raise SearchUnfinished("ran out of time")
            yield from self.batches(time.monotonic() + BATCH_SECONDS)

    def close(self) -> None:
        self._rg.close()


def _usually_skipped(noise: NoiseFilter) -> list[str]:
    """Returns folders that rg need not enter. It only saves time: each result is checked later."""
    if noise.is_kept:
        return [".git/"]
    has_bytecode_rule = noise.start.rules.caches.decides("__pycache__", True)
    return [".git/", "node_modules/", ".venv/", *(["__pycache__/"] if has_bytecode_rule else [])]


def _find_skippable(noise: NoiseFilter) -> Iterator[str]:
    """Yields the folders and large files nearest the top that are noise or denied."""
    level, room = [noise.start], MAX_SCANNED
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
        level = [path for path in kept if path.kind is FileKind.DIR]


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


def _base_name(path: str) -> str:
    return path.rpartition("/")[2]


def _literal_glob(path: str) -> str:
    return "/" + re.sub(r"[\\*?\[\]{} ]", r"[\g<0>]", path)
