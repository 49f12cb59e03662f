"""Ranks a folder's source files by how much the others use what they define."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice
from math import sqrt

from hitch.common import replies
from hitch.common.errors import HitchError
from hitch.reading.listing import NoiseFilter, walk_files
from hitch.syntax.client import SourceParser, to_utf8
from hitch.syntax.languages import find_language
from hitch.workspace.paths import WorkspacePath

MAP_CHARS = 1500
MAX_MAP_ENTRIES = 3000
MAX_MAP_FILES = 300
MAX_MAP_FILE_BYTES = 256 * 1024
MAX_MAP_BYTES = 8 * 1024 * 1024
NAMES_SHOWN = 5

# Folders and files that are not a project's own main code.
_ASIDE = re.compile(
    r"^\.|^(__tests__|tests?|testdata|specs?|e2e|fixtures|docs?|examples|samples|bench(marks?|es)?"
    r"|vendor|third_party|dist|locale|migrations)$"
    r"|^test_|^conftest\.|[._](test|spec|min|pb|config)\.\w+$"
)


def build_map(noise: NoiseFilter, budget: int) -> list[str]:
    """Returns lines like `src/client.py: Client, send`, with the most used file first."""
    files = dict(_summarize_files(noise))
    definers = Counter(name for names, _ in files.values() for name in names)
    users = Counter(word for _, words in files.values() for word in words if word in definers)

    def weigh(name: str) -> float:
        # A lower-case word such as `open` is also found where it means something else.
        is_plain = name.isalpha() and name.islower()
        share = 0.1 if is_plain or name.startswith("_") else 1
        return share * sqrt(max(users[name] - definers[name], 0)) / definers[name]

    best = {
        path: sorted(names, key=weigh, reverse=True)[:NAMES_SHOWN]
        for path, (names, _) in files.items()
        if names
    }
    ranked = sorted(best, key=lambda path: sum(map(weigh, best[path])), reverse=True)
    lines = (f"{path}: {', '.join(best[path])}" for path in ranked)
    return replies.fit_texts(lines, min(budget, MAP_CHARS))


def _summarize_files(noise: NoiseFilter) -> Iterator[tuple[str, tuple[list[str], list[str]]]]:
    """Yields each source file's path, with its top-level names and its words."""
    parser, room = SourceParser(), MAX_MAP_BYTES
    sources = walk_sources(noise, MAX_MAP_ENTRIES, lambda path: not _ASIDE.search(path.name))
    for path, language in islice(sources, MAX_MAP_FILES):
        source = read_source(path)
        if (room := room - len(source)) < 0:
            return
        if source and (summary := parser.summarize(language, source)):
            names, words = summary
            # A method of Go, `Server.Start`, is used by its own name, which others share.
            yield str(path), ([name for name in names if name.isidentifier()], words.split())


def walk_sources(
    noise: NoiseFilter, max_entries: int, is_wanted: Callable[[WorkspacePath], bool]
) -> Iterator[tuple[WorkspacePath, str]]:
    """Yields the source files among the first entries, each with its language."""
    files = walk_files(noise, max_entries, is_wanted)
    return ((path, language) for path in files if (language := find_language(path.name)))


def read_source(path: WorkspacePath) -> bytes:
    """Returns a file's text for the parser, or nothing if it is unreadable or too large."""
    with suppress(HitchError), path.open() as stream:
        data = stream.read(MAX_MAP_FILE_BYTES + 1)
        if len(data) <= MAX_MAP_FILE_BYTES:
            return to_utf8(data)
    return b""
