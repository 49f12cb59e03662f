"""Applies a replacement or a set of hunks to a file's text.

It keeps what a model cannot see: line endings, a byte order mark, and invalid bytes.
"""

import re
from bisect import bisect_right
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

from hitch.patch import limits
from hitch.patch.encoding import ENCODING_HINT
from hitch.patch.indentation import Indenter
from hitch.patch.lines import IndexedText, line_ending, split_lines, to_plain, to_readable
from hitch.patch.matching import HunkFinder, find_text
from hitch.patch.operations import ADD, KEEP, Hunk, Revision, TextReplacement, invalid_patch

# Invalid bytes are held as surrogates, and shown as U+FFFD.
_UNREADABLE = re.compile("[\udc80-\udcff\ufffd]+")

BOM = "\ufeff"
# Each occurrence of a `replaceAll` reads its lines about this often, at worst.
_PASSES_PER_MATCH = 32


@dataclass(frozen=True)
class _Splice:
    """`new` takes the place of the lines from `first` up to `stop`."""

    first: int
    stop: int
    new: str


def revise_text(text: str, revision: Revision, search_budget: limits.ByteBudget) -> str:
    """Returns the edited text. A BOM stays, unless the patch quotes it, as git's diffs do."""
    opening = revision if isinstance(revision, TextReplacement) else revision[0]
    keeps_bom = text.startswith(BOM) and not opening.old.startswith(BOM)
    body = text[1:] if keeps_bom else text
    if isinstance(revision, TextReplacement):
        revised = _apply_replacement(body, revision, search_budget)
    else:
        revised = _apply_hunks(body, revision)
    return BOM + revised.removeprefix(BOM) if keeps_bom else revised


def _apply_replacement(
    text: str, replacement: TextReplacement, search_budget: limits.ByteBudget
) -> str:
    file, view, wanted = IndexedText(text), IndexedText(to_plain(text)), to_plain(replacement.old)
    matches = find_text(view, wanted, replacement.every)
    for found in matches[1:]:
        first, last = view.number_at(found), view.number_at(found + len(wanted))
        size = view.start_of(last + 1) - view.start_of(first) + len(replacement.new)
        search_budget.spend(_PASSES_PER_MATCH * size)
    indenter = Indenter(view)
    pieces, done = [], 0
    for found in matches:
        begin, new = indenter.adapt_replacement(replacement, found)
        start, stop = (_file_offset(file, view, offset) for offset in (begin, found + len(wanted)))
        pieces += [text[done:start], _rewrite(text[start:stop], new, _ending_at(text, stop - 1))]
        done = stop
    return "".join([*pieces, text[done:]])


def _file_offset(file: IndexedText, view: IndexedText, offset: int) -> int:
    """Converts an offset from the plain text, where a CRLF or some invalid bytes count as one."""
    number = view.number_at(offset)
    column = offset - view.start_of(number)
    line = file.between(number, number + 1)
    if not line.isascii():
        column = (
            bisect_right(range(len(line) + 1), column, key=lambda n: len(to_plain(line[:n]))) - 1
        )
    return file.start_of(number) + column


def _apply_hunks(text: str, hunks: Sequence[Hunk]) -> str:
    literal = _has_literal_endings(text, hunks)
    # Hunks are made of whole lines, so the last line gets a temporary ending if it has none.
    unended = bool(text) and not text.endswith("\n")
    if unended:
        text += "\n" if literal else "\r\n" if text.endswith("\r") else _ending_at(text, len(text))
    finder, indenter = HunkFinder(text), Indenter(IndexedText(to_plain(text)))
    labelled = [(hunk, f"hunk {number}") for number, hunk in enumerate(hunks, start=1)]
    placed = [(hunk, finder.place(hunk, label), label) for hunk, label in labelled]
    all_exact = all(indenter.is_exact(hunk, line) for hunk, line, _ in placed)
    splices = [
        splice
        for hunk, line, label in placed
        for splice in _split_hunk(indenter.adapt_hunk(hunk, line, label, all_exact), line)
    ]
    result = "".join(_apply_splices(IndexedText(text), splices, literal))
    stated = [hunk.final_newline for hunk in hunks if hunk.final_newline is not None]
    if stated[-1] if stated else not unended:
        return result
    return result.removesuffix("\n" if literal else line_ending(result))


def _has_literal_endings(text: str, hunks: Sequence[Hunk]) -> bool:
    """Returns whether a diff's CRs are meant, and not from a CRLF copy of an LF file."""
    if any("\r\n" in hunk.old for hunk in hunks):
        return "\r" in text
    return any("\r\n" in hunk.new for hunk in hunks)


def _split_hunk(hunk: Hunk, line: int) -> Iterator[_Splice]:
    """Yields a hunk's changes without its context, so loosely matched context stays as it is."""
    for is_context, group in groupby(hunk.lines, lambda each: each.mark == KEEP):
        lines = list(group)
        stop = line + sum(each.mark != ADD for each in lines)
        if not is_context:
            yield _Splice(line, stop, "".join(each.text for each in lines if each.mark == ADD))
        line = stop


def _apply_splices(file: IndexedText, splices: Sequence[_Splice], literal: bool) -> Iterator[str]:
    last = _Splice(0, 0, "")
    for splice in sorted(splices, key=lambda splice: (splice.first, splice.stop)):
        if splice.first < last.stop or splice == last:
            raise invalid_patch(f"two hunks change line {splice.first + 1}.", "Make them one hunk.")
        yield file.between(last.stop, splice.first)
        old = file.between(splice.first, splice.stop)
        if literal:
            yield _restore_invalid_bytes(splice.new, old)
        else:
            above = max(file.start_of(splice.first) - 1, 0)
            yield _rewrite(old, splice.new, _ending_at(file.text, above))
        last = splice
    yield file.text[file.start_of(last.stop) :]


def _rewrite(old: str, new: str, usual_ending: str) -> str:
    """Returns `new` with the line endings of `old`. A line that is in both keeps its bytes."""
    before, after = list(split_lines(old)), list(split_lines(to_plain(new)))
    # Equal lines are paired from the front, so those at the back are set aside first.
    tail: deque[str] = deque()
    while before and after and to_plain(before[-1]) == after[-1]:
        tail.appendleft(before.pop())
        after.pop()
    kept = _pair_lines(before, after)
    reused = set(kept.values())
    dropped = [line for index, line in enumerate(before) if index not in reused]
    added = [line for index, line in enumerate(after) if index not in kept]
    fresh = split_lines(_restore_invalid_bytes("".join(added), "".join(dropped)))
    replaced = iter(dropped)
    result: list[str] = []
    for index in range(len(after)):
        if index in kept:
            result.append(before[kept[index]])
        else:
            neighbour = next(replaced, result[-1] if result else "")
            result.append(next(fresh).replace("\n", line_ending(neighbour) or usual_ending))
    return "".join([*result, *tail])


def _restore_invalid_bytes(new: str, old: str) -> str:
    """Gives each U+FFFD in `new` the bytes that it stood for in `old`."""
    runs, marks = _UNREADABLE.findall(old), _UNREADABLE.findall(new)
    shown = list(map(to_readable, runs))
    if not marks or shown == runs:
        return new
    if marks != shown:
        raise invalid_patch(
            "The changed lines hold bytes that are not UTF-8, shown as \ufffd, "
            "and it is unclear which of them the new text keeps.",
            ENCODING_HINT,
        )
    originals = iter(runs)
    return _UNREADABLE.sub(lambda _: next(originals), new)


def _ending_at(text: str, offset: int) -> str:
    """Returns the ending of the line at `offset`, or of the line before if it has none."""
    newline = text.find("\n", offset)
    if newline < 0:
        newline = text.rfind("\n")
    return "\r\n" if newline > 0 and text[newline - 1] == "\r" else "\n"


def _pair_lines(before: Sequence[str], after: Sequence[str]) -> dict[int, int]:
    """Maps each line of `after` that `before` has too, to its index there."""
    places: defaultdict[str, deque[int]] = defaultdict(deque)
    for index, line in enumerate(before):
        places[to_plain(line)].append(index)
    return {index: places[line].popleft() for index, line in enumerate(after) if places[line]}
