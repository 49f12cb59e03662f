"""A folder's entries, level by level, so that a limit costs the deepest ones first."""

import time
from collections import deque
from collections.abc import Iterator

from hitch import replies
from hitch.errors import HitchError
from hitch.values import Omissible, Value
from hitch.workspace import resolve
from hitch.workspace.globs import Glob
from hitch.workspace.noise import Noise
from hitch.workspace.paths import WorkspacePath
from hitch.workspace.root import Kind

MAX_WALKED = 200_000
MAX_SECONDS = 20
# Git is asked about this many entries at once, or more when a folder is larger.
MAX_BATCH = 4000
MAX_NAMED = 20
NAMED_CHARS = 600
PATH_CHARS = 5000


class Entry(Value):
    path: str
    type: Kind
    size_bytes: Omissible[int] = None


class Listing(Value):
    path: str
    entries: list[Entry]
    # The walk stops once it has the page. With `has_more`, there may be more than this.
    total: int
    offset: int
    limit: int
    has_more: bool
    next_offset: int | None
    note: Omissible[str] = None


def list_folder(
    noise: Noise,
    depth: int,
    limit: int,
    offset: int = 0,
    glob: Glob | None = None,
    budget: int = replies.CONTENT_CHARS,
) -> Listing:
    """List `noise.start`."""
    walk = _Walk(noise, depth)
    found: list[WorkspacePath] = []
    for batch in walk.batches(offset + limit + 1):
        found += [p for p in batch if not glob or glob.names(str(p), p.kind is Kind.DIR)]
        if len(found) > offset + limit:
            break
    name = replies.head(str(noise.start), PATH_CHARS)
    budget -= replies.cost(name) + NAMED_CHARS
    entries = replies.fitting(map(_entry, found[offset : offset + limit]), budget - 1)
    following = offset + len(entries)
    next_offset = following if following < len(found) else None
    return Listing(
        path=name,
        entries=entries,
        total=len(found),
        offset=offset,
        limit=limit,
        has_more=next_offset is not None or walk.gave_up,
        next_offset=next_offset,
        note=" ".join(_notes(walk, next_offset)) or None,
    )


class _Walk:
    def __init__(self, noise: Noise, depth: int) -> None:
        self.left_out: list[WorkspacePath] = []
        self.unlisted: list[WorkspacePath] = []
        self.gave_up = False
        self._noise = noise
        self._deepest = len(noise.start.parts) + depth
        self._folders = deque([noise.start.expect(Kind.DIR)])

    def batches(self, size: int) -> Iterator[list[WorkspacePath]]:
        """Asking git costs more than reading a few folders that turn out to be ignored."""
        deadline, walked = time.monotonic() + MAX_SECONDS, 0
        while self._folders and not self.gave_up:
            seen = self._next_entries(min(max(size, walked), MAX_BATCH))
            kept = self._noise.without(seen)
            if len(kept) < len(seen):
                self._drop(set(seen).difference(kept))
            yield [path for path in kept if _is_usable(path)]
            walked += len(seen)
            is_spent = walked >= MAX_WALKED or time.monotonic() > deadline
            self.gave_up = is_spent and bool(self._folders)

    def _next_entries(self, size: int) -> list[WorkspacePath]:
        seen: list[WorkspacePath] = []
        while self._folders and len(seen) < size:
            children = sorted(self._children(self._folders.popleft()), key=_folders_first)
            seen += children
            self._folders += (
                each
                for each in children
                if each.kind is Kind.DIR and len(each.parts) < self._deepest
            )
        return seen

    def _children(self, folder: WorkspacePath) -> list[WorkspacePath]:
        try:
            return folder.children()
        except HitchError:
            if folder is self._noise.start:
                raise
            self.unlisted.append(folder)
            return []

    def _drop(self, noisy: set[WorkspacePath]) -> None:
        self._folders = deque(each for each in self._folders if each not in noisy)
        outermost = (each for each in noisy if each.parent not in noisy)
        self.left_out += sorted(outermost, key=lambda each: (len(each.parts), each.parts))


def _folders_first(path: WorkspacePath) -> tuple[bool, str, str]:
    return path.kind is not Kind.DIR, path.name.casefold(), path.name


def _is_usable(path: WorkspacePath) -> bool:
    """A file, a folder, or a symlink that leads to a permitted one."""
    try:
        if path.kind is Kind.LINK and path.parent:
            path = resolve.walk(path.parent, path.name)
    except HitchError:
        return False
    return path.kind in (Kind.FILE, Kind.DIR)


def _entry(path: WorkspacePath) -> Entry:
    return Entry(path=_shown(path), type=path.kind, size_bytes=_size(path))


def _shown(path: WorkspacePath) -> str:
    return replies.head(path.prefix if path.kind is Kind.DIR else str(path), PATH_CHARS)


def _size(path: WorkspacePath) -> int | None:
    try:
        status = path.stat() if path.kind is Kind.FILE else None
    except HitchError:
        return None
    return status.st_size if status else None


def _notes(walk: _Walk, next_offset: int | None) -> Iterator[str]:
    if next_offset is not None:
        yield f"Deeper levels come later: go on with offset={next_offset}, or list a subfolder."
    if walk.gave_up:
        yield "The tree is too large to walk whole. List a subfolder."
    if walk.left_out:
        yield f"Ignored (ask by path, or with include_ignored): {_some(walk.left_out)}."
    if walk.unlisted:
        yield f"Could not be listed (ask by path to see why): {_some(walk.unlisted)}."


def _some(paths: list[WorkspacePath]) -> str:
    names = ", ".join(map(_shown, paths[:MAX_NAMED]))
    shown = replies.head(names, NAMED_CHARS)
    return shown if shown == names and len(paths) <= MAX_NAMED else f"{shown} and more"
