"""Computes a unified diff lazily and in linear time. It need not be the shortest one."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice, pairwise, zip_longest

from hitch.patch.lines import IndexedText, split_lines

CONTEXT = 2
# The end of a run of changes is sought within this many lines. Beyond them, it counts as a rewrite.
MAX_RUN_LINES = 65_536
_WINDOWS = (16, 128, 1024, 8192, MAX_RUN_LINES)
_MAX_RUNS_IN_HUNK = 500
# They stand between any two functions, so they are no sign that the texts agree again.
_BLANK_LINES = ("\n", "\n")


@dataclass(frozen=True)
class _ChangedLines:
    """Lines of the old text, and those that take their place in the new one."""

    old: range
    new: range


def diff_hunks(old_text: str, new_text: str) -> Iterator[str]:
    """Yields the lines of the diff that follow its header."""
    old, new = IndexedText(old_text), IndexedText(new_text)
    runs = (part for run in _find_changes(old, new) for part in _split_at_kept_lines(old, new, run))
    group: list[_ChangedLines] = []
    for run in runs:
        is_apart = group and run.old.start - group[-1].old.stop > 2 * CONTEXT
        if is_apart or len(group) == _MAX_RUNS_IN_HUNK:
            yield from _render_hunk(old, new, group)
            group = []
        group.append(run)
    if group:
        yield from _render_hunk(old, new, group)


def _find_changes(old: IndexedText, new: IndexedText) -> Iterator[_ChangedLines]:
    left = right = 0
    while True:
        same = _same_length(old.text, left, new.text, right)
        if left + same == len(old.text) and right + same == len(new.text):
            return
        i, j = old.number_at(left + same), new.number_at(right + same)
        removed, added = _resynchronize(old.text, old.start_of(i), new.text, new.start_of(j))
        yield _ChangedLines(range(i, i + removed), range(j, j + added))
        left, right = old.start_of(i + removed), new.start_of(j + added)


def _split_at_kept_lines(
    old: IndexedText, new: IndexedText, run: _ChangedLines
) -> Iterator[_ChangedLines]:
    """Takes out of a run the single lines that both sides have, the nearest pair first."""
    ours = list(split_lines(old.between(run.old.start, run.old.stop)))
    theirs = list(split_lines(new.between(run.new.start, run.new.stop)))
    left = right = 0
    while left < len(ours) or right < len(theirs):
        i, j = _find_shared_line(ours, left, theirs, right)
        if (i, j) != (left, right):
            yield _ChangedLines(_slice(run.old, left, i), _slice(run.new, right, j))
        left, right = i + 1, j + 1


def _slice(lines: range, start: int, stop: int) -> range:
    return range(lines.start + start, lines.start + stop)


def _find_shared_line(ours: list[str], left: int, theirs: list[str], right: int) -> tuple[int, int]:
    seen_ours: dict[str, int] = {}
    seen_theirs: dict[str, int] = {}
    for i, j in zip_longest(range(left, len(ours)), range(right, len(theirs))):
        if i is not None and seen_ours.setdefault(ours[i], i) == i and ours[i] in seen_theirs:
            return i, seen_theirs[ours[i]]
        if j is not None and seen_theirs.setdefault(theirs[j], j) == j and theirs[j] in seen_ours:
            return seen_ours[theirs[j]], j
    return len(ours), len(theirs)


def _same_length(old: str, left: int, new: str, right: int) -> int:
    same, step = 0, 65536
    while step:
        piece = old[left + same : left + same + step]
        if len(piece) == step and new.startswith(piece, right + same):
            same += step
        else:
            step //= 2
    return same


def _resynchronize(old: str, left: int, new: str, right: int) -> tuple[int, int]:
    """Returns how many lines of each text to skip until two in a row agree again."""
    for window in _WINDOWS:
        ours, theirs = _line_pairs(old, left, window), _line_pairs(new, right, window)
        first = {pair: index for index, pair in reversed(list(enumerate(theirs)))}
        first.pop(_BLANK_LINES, None)
        if met := [(index, first[pair]) for index, pair in enumerate(ours) if pair in first]:
            i, j = min(met, key=sum)
            while i and j and ours[i - 1][0] == theirs[j - 1][0]:  # Blank lines that were passed.
                i, j = i - 1, j - 1
            return i, j
    return sum(bool(line) for line, _ in ours), sum(bool(line) for line, _ in theirs)


def _line_pairs(text: str, start: int, window: int) -> list[tuple[str, str]]:
    lines = list(islice(split_lines(text, start), window))
    # The ends of two texts agree.
    return list(pairwise(lines if len(lines) == window else [*lines, "", ""]))


def _render_hunk(old: IndexedText, new: IndexedText, runs: list[_ChangedLines]) -> Iterator[str]:
    first, last = runs[0], runs[-1]
    above = min(CONTEXT, first.old.start)
    below = len(list(islice(split_lines(old.text, old.start_of(last.old.stop)), CONTEXT)))
    old_span = _render_range(first.old.start - above, last.old.stop + below)
    new_span = _render_range(first.new.start - above, last.new.stop + below)
    yield f"@@ -{old_span} +{new_span} @@\n"
    line = first.old.start - above
    for run in runs:
        yield from _mark_lines(" ", old.between(line, run.old.start))
        yield from _mark_lines("-", old.between(run.old.start, run.old.stop))
        yield from _mark_lines("+", new.between(run.new.start, run.new.stop))
        line = run.old.stop
    yield from _mark_lines(" ", old.between(line, line + below))


def _render_range(first: int, stop: int) -> str:
    return f"{first + (stop > first)},{stop - first}"


def _mark_lines(mark: str, text: str) -> Iterator[str]:
    for line in split_lines(text):
        yield (
            mark + line if line.endswith("\n") else f"{mark}{line}\n\\ No newline at end of file\n"
        )
