"""A whole search: candidates, judged by policy, then their hits up to the limit."""

import time
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing, suppress
from typing import Literal

from hitch import replies
from hitch.errors import HitchError
from hitch.values import Omissible, Value
from hitch.workspace.globs import Glob
from hitch.workspace.noise import Noise
from hitch.workspace.paths import WorkspacePath
from hitch.workspace.reading import expect_text
from hitch.workspace.root import Kind
from hitch.workspace.search.candidates import candidates
from hitch.workspace.search.hits import Hit, hits
from hitch.workspace.search.ripgrep import Query, Unfinished
from hitch.workspace.text import START_BYTES

MAX_SECONDS = 20
# For the candidates that the walk had found when its time ran out.
GRACE_SECONDS = 3


class Findings(Value):
    matches: list[Hit]
    match_count: int
    truncated: bool
    engine: Literal["ripgrep"] = "ripgrep"
    note: Omissible[str] = None


def search(query: Query, noise: Noise, glob: Glob | None, context: int, limit: int) -> Findings:
    """Search `noise.start`, a folder or a file."""
    found: list[Hit] = []
    try:
        with closing(_all_hits(query, noise, glob, context, limit + 1)) as stream:
            is_whole = _collect(stream, found, limit)
        note = None if is_whole else "There are more. Narrow the query, path or glob."
    except Unfinished as reason:
        note = f"The search {reason}, so there may be more. Narrow it with path."
    found.sort(key=lambda hit: (hit.path, hit.line))
    truncated = note is not None
    if not found and not truncated and not noise.is_kept:
        note = "Ignored files were left out. To search them, set include_ignored."
    return Findings(matches=found, match_count=len(found), truncated=truncated, note=note)


def _collect(stream: Iterable[Hit], found: list[Hit], limit: int) -> bool:
    """Add to `found` what fits in a reply, and say whether that was all."""
    budget = replies.CONTENT_CHARS
    for hit in stream:
        if not found and replies.size(hit) >= budget:
            hit = hit.model_copy(update={"before": None, "after": None})
        budget -= replies.size(hit) + 1
        if len(found) == limit or budget < 0:
            return False
        found.append(hit)
    return True


def _all_hits(
    query: Query, noise: Noise, glob: Glob | None, context: int, limit: int
) -> Generator[Hit, None, None]:
    start, deadline = noise.start, time.monotonic() + MAX_SECONDS
    if start.kind is not Kind.DIR:
        with start.open() as stream:
            expect_text(start, stream.read(START_BYTES))
        yield from hits(query, [start], context, limit, deadline)
        return
    searched: set[WorkspacePath] = set()
    with closing(candidates(query, noise, limit, deadline)) as batches:
        for untrusted in batches:
            wanted = [name for name in untrusted if not glob or glob.takes_in(start.prefix + name)]
            fresh = noise.without([p for p in _permitted(start, wanted) if p not in searched])
            searched.update(fresh)
            yield from hits(query, fresh, context, limit, deadline + GRACE_SECONDS)


def _permitted(start: WorkspacePath, untrusted: Iterable[str]) -> Iterator[WorkspacePath]:
    """A refusal is dropped in silence, since it would say that a secret had matched."""
    folders = {"": start}
    for name in untrusted:
        folder, _, file = name.rpartition("/")
        with suppress(HitchError):
            if folder not in folders:
                folders[folder] = start.descend(f"{folder}/")
            yield folders[folder].child(file).expect(Kind.FILE)
