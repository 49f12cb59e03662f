"""A file's text after a replacement or a set of hunks."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

from hitch.workspace.patch import limits
from hitch.workspace.patch.indentation import Indenter
from hitch.workspace.patch.lines import Lines, ending, plain
from hitch.workspace.patch.matching import Finder, find_text
from hitch.workspace.patch.operations import ADD, KEEP, Hunk, Replacement, Revision, invalid
from hitch.workspace.patch.rewriting import ending_at, rewritten, with_invalid_bytes

BOM = "\ufeff"
# Each occurrence of a `replaceAll` reads its lines about this often, at worst.
_PASSES_PER_MATCH = 32


@dataclass(frozen=True)
class _Splice:
    """`new` takes the place of the lines from `first` up to `stop`."""

    first: int
    stop: int
    new: str


def revised(text: str, revision: Revision, searching: limits.Allowance) -> str:
    """A BOM stays, unless the patch spells it out, as git does, and so can speak for it."""
    opening = revision if isinstance(revision, Replacement) else revision[0]
    if text.startswith(BOM) and not opening.old.startswith(BOM):
        return BOM + _revised(text[1:], revision, searching).removeprefix(BOM)
    return _revised(text, revision, searching)


def _revised(text: str, revision: Revision, searching: limits.Allowance) -> str:
    if isinstance(revision, Replacement):
        return _replaced(text, revision, searching)
    return _patched(text, revision)


def _replaced(text: str, replacement: Replacement, searching: limits.Allowance) -> str:
    file, view, wanted = Lines(text), Lines(plain(text)), plain(replacement.old)
    matches = find_text(view, wanted, replacement.every)
    for found in matches[1:]:
        first, last = view.number_at(found), view.number_at(found + len(wanted))
        size = view.start_of(last + 1) - view.start_of(first) + len(replacement.new)
        searching.spend(_PASSES_PER_MATCH * size)
    indenter = Indenter(view)
    pieces, done = [], 0
    for found in matches:
        begin, new = indenter.adapt_replacement(replacement, found)
        start, stop = (_true_offset(file, view, offset) for offset in (begin, found + len(wanted)))
        pieces += [text[done:start], rewritten(text[start:stop], new, ending_at(text, stop - 1))]
        done = stop
    return "".join([*pieces, text[done:]])


def _true_offset(file: Lines, view: Lines, offset: int) -> int:
    """From an offset in the plain view, where a CRLF or a few invalid bytes are one character."""
    number = view.number_at(offset)
    column = offset - view.start_of(number)
    line = file.between(number, number + 1)
    if not line.isascii():
        column = bisect_right(range(len(line) + 1), column, key=lambda n: len(plain(line[:n]))) - 1
    return file.start_of(number) + column


def _patched(text: str, hunks: Sequence[Hunk]) -> str:
    literal = _spells_endings(text, hunks)
    # Hunks are made of whole lines, so the last line is lent an ending if it has none.
    unended = bool(text) and not text.endswith("\n")
    if unended:
        text += "\n" if literal else "\r\n" if text.endswith("\r") else ending_at(text, len(text))
    finder, indenter = Finder(text), Indenter(Lines(plain(text)))
    labelled = [(hunk, f"hunk {number}") for number, hunk in enumerate(hunks, start=1)]
    placed = [(hunk, finder.place(hunk, label), label) for hunk, label in labelled]
    all_exact = all(indenter.is_exact(hunk, line) for hunk, line, _ in placed)
    splices = [
        splice
        for hunk, line, label in placed
        for splice in _splices(indenter.adapt_hunk(hunk, line, label, all_exact), line)
    ]
    result = "".join(_pieces(Lines(text), splices, literal))
    stated = [hunk.final_newline for hunk in hunks if hunk.final_newline is not None]
    if stated[-1] if stated else not unended:
        return result
    return result.removesuffix("\n" if literal else ending(result))


def _spells_endings(text: str, hunks: Sequence[Hunk]) -> bool:
    """A diff with CRs means its endings, unless it was made from a CRLF copy of an LF file."""
    if any("\r\n" in hunk.old for hunk in hunks):
        return "\r" in text
    return any("\r\n" in hunk.new for hunk in hunks)


def _splices(hunk: Hunk, line: int) -> Iterator[_Splice]:
    """Context is in none of them, so it is never rewritten, however loosely it matched."""
    for is_context, group in groupby(hunk.lines, lambda each: each.mark == KEEP):
        lines = list(group)
        stop = line + sum(each.mark != ADD for each in lines)
        if not is_context:
            yield _Splice(line, stop, "".join(each.text for each in lines if each.mark == ADD))
        line = stop


def _pieces(file: Lines, splices: Sequence[_Splice], literal: bool) -> Iterator[str]:
    last = _Splice(0, 0, "")
    for splice in sorted(splices, key=lambda splice: (splice.first, splice.stop)):
        if splice.first < last.stop or splice == last:
            raise invalid(f"two hunks change line {splice.first + 1}.", "Make them one hunk.")
        yield file.between(last.stop, splice.first)
        old = file.between(splice.first, splice.stop)
        if literal:
            yield with_invalid_bytes(splice.new, old)
        else:
            above = max(file.start_of(splice.first) - 1, 0)
            yield rewritten(old, splice.new, ending_at(file.text, above))
        last = splice
    yield file.text[file.start_of(last.stop) :]
