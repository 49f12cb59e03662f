"""Parses source files between calls, so that the next call finds its answers in the cache.

The cache is keyed by content, so this changes how soon a reply comes, and not what it says.
"""

import logging
import threading
import time
from collections import deque
from collections.abc import Iterable
from contextlib import closing, suppress
from itertools import islice

from hitch.common.errors import HitchError
from hitch.reading.code_map import read_source, walk_sources
from hitch.reading.listing import NoiseFilter
from hitch.syntax.client import ParserProcess, SourceParser
from hitch.syntax.languages import find_language
from hitch.workspace.paths import WorkspacePath
from hitch.workspace.projects import project_of
from hitch.workspace.registry import Workspace

MAX_AHEAD_ENTRIES = 30_000
MAX_AHEAD_FILES = 5000
# Of one project's answers. It leaves room in the cache for what calls have asked.
MAX_AHEAD_BYTES = 6 * 1024 * 1024
# Files, and also projects.
MAX_WAITING = 8
# A project that is still in use is walked again after this long, for what others have changed.
REPEAT_SECONDS = 300
# Nothing is parsed ahead this soon after a call.
QUIET_SECONDS = 0.2
# These go to the process that calls use. That starts it, and spares a small project a second one.
_FIRST_FILES = 50

log = logging.getLogger("hitch.syntax")


class ParseAhead:
    """Collects what calls have used. Nothing is parsed until a thread calls `run`."""

    def __init__(self) -> None:
        self._files: deque[tuple[Workspace, str]] = deque(maxlen=MAX_WAITING)
        self._projects: deque[tuple[Workspace, str]] = deque(maxlen=MAX_WAITING)
        self._due: dict[tuple[str, str], float] = {}
        self._quiet_at = 0.0
        self._has_work = threading.Event()

    def add_project(self, workspace: Workspace, path: WorkspacePath) -> None:
        """Asks for the project around `path`, unless it was asked for lately."""
        project, now = str(project_of(path)), time.monotonic()
        self._quiet_at = now + QUIET_SECONDS
        if now >= self._due.get((workspace.id, project), now):
            self._due[workspace.id, project] = now + REPEAT_SECONDS
            self._projects.append((workspace, project))
            self._has_work.set()

    def add_files(self, workspace: Workspace, untrusted_paths: Iterable[str]) -> None:
        """Asks for files that were just read or written, and so may be read or patched next."""
        self._quiet_at = time.monotonic() + QUIET_SECONDS
        for text in islice(filter(find_language, untrusted_paths), MAX_WAITING):
            self._files.append((workspace, text))
            self._has_work.set()

    def run(self) -> None:
        while self._has_work.wait():
            self._has_work.clear()
            try:
                self.catch_up()
            except Exception:
                log.exception("Parsing ahead failed")

    def catch_up(self) -> None:
        """Parses all that has been asked for."""
        self._parse_files()
        while self._projects:
            with suppress(HitchError):  # A call gets the same error, and its hint.
                self._parse_project(*self._projects.pop())

    def _parse_files(self) -> None:
        """Returns when no file is waiting, and no call has come for a moment."""
        while (wait := self._quiet_at - time.monotonic()) > 0 or self._files:
            if wait > 0:
                time.sleep(wait)
                continue
            workspace, untrusted = self._files.popleft()
            with suppress(HitchError):
                path = workspace.resolve(untrusted)
                if (language := find_language(path.name)) and (source := read_source(path)):
                    SourceParser().find_symbols(language, source)
                    SourceParser().keep_tree(language, source)

    def _parse_project(self, workspace: Workspace, project: str) -> None:
        noise = NoiseFilter(workspace, workspace.resolve(project))
        sources, room = walk_sources(noise, MAX_AHEAD_ENTRIES, lambda _: True), MAX_AHEAD_BYTES
        with closing(ParserProcess(is_background=True)) as background:
            for number, (path, language) in enumerate(islice(sources, MAX_AHEAD_FILES)):
                self._parse_files()
                parser = SourceParser(process=background if number >= _FIRST_FILES else None)
                if source := read_source(path):
                    parser.find_symbols(language, source)
                if (room := room - parser.answer_bytes) <= 0:
                    return
