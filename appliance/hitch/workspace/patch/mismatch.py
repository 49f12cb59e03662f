"""Refusals that show enough of the file for the next try to succeed."""

import re
from collections.abc import Iterator, Sequence
from itertools import islice, zip_longest

from hitch.errors import Code, HitchError
from hitch.workspace.patch.lines import Lines, split

MAX_LISTED = 20
READ_AGAIN = "Read the file again, and copy its text exactly. It may hold the change already."

_SHOWN_LINES = 12
_SHOWN_COLUMNS = 160
# The search for the nearest text makes this many passes over the file for lines, then for words.
_PROBES = 6
_COMPARED_CHARS = 4000
_WORD = re.compile(r"\w+")


def refusal(message: str, hint: str = READ_AGAIN) -> HitchError:
    return HitchError(Code.BASELINE_MISMATCH, message, hint)


def ambiguous(what: str, file: Lines, found: Sequence[int]) -> HitchError:
    count = len(found) if len(found) <= MAX_LISTED else f"more than {MAX_LISTED}"
    matches = (
        f"At line {line + 1}:\n{_excerpt(file, line - 1, 3, columns=80)}"
        for line in dict.fromkeys(found[:MAX_LISTED])
    )
    message = f"{what} matches in {count} places.\n" + "\n".join(matches)
    return refusal(message, "Include more of the lines around the one that you mean.")


def beyond_end(what: str, count: int) -> HitchError:
    return refusal(f"{what} starts beyond the file's {count} lines.")


def misindented(what: str, file: Lines, line: int, count: int) -> HitchError:
    problem = f"{what} is indented differently from the file, so its new lines' depth is unclear."
    hint = "Copy whole lines with the file's own tabs and spaces, and indent new lines to match."
    return showing(problem, hint, file, line, count)


def showing(problem: str, hint: str, file: Lines, line: int, count: int) -> HitchError:
    """Returns a refusal that quotes `count` lines from `line`, and one more on each side."""
    excerpt = _excerpt(file, line - 1, min(count + 2, _SHOWN_LINES), _SHOWN_COLUMNS)
    return refusal(f"{problem} The file has:\n{excerpt}", hint)


def stale(what: str, file: Lines, wanted: str) -> HitchError:
    sample = wanted[:_COMPARED_CHARS]
    words = set(_WORD.findall(sample))

    def likeness(offset: int) -> float:
        there = set(_WORD.findall(file.text, offset, offset + len(sample)))
        return len(words & there) / (len(words | there) or 1)

    offset = max(_candidates(file, sample), key=likeness, default=None)
    if offset is None:
        return refusal(f"{what} was not found, nor anything like it.")
    return refusal(f"{what} was not found. The nearest text:\n{_nearest(file, offset, wanted)}")


def _candidates(file: Lines, wanted: str) -> Iterator[int]:
    """Where `wanted` would start, going by each place that holds a long line or word of it."""
    for pieces in ([line.strip() for line in split(wanted)], _WORD.findall(wanted)):
        for probe in sorted(filter(None, dict.fromkeys(pieces)), key=len, reverse=True)[:_PROBES]:
            lead = wanted[: wanted.index(probe)]
            for offset in islice(file.find(probe), MAX_LISTED):
                if "\n" in lead:
                    yield file.start_of(file.number_at(offset) - lead.count("\n"))
                else:
                    yield max(offset - len(lead), file.start_of(file.number_at(offset)))


def _nearest(file: Lines, offset: int, wanted: str) -> str:
    """The lines from `offset`, or from just before the first of them that differs."""
    pairs = zip_longest(split(wanted), islice(split(file.text, offset), wanted.count("\n") + 1))
    same = next((index for index, (ours, theirs) in enumerate(pairs) if ours != theirs), 0)
    first = file.number_at(offset)
    column = offset - file.start_of(first)
    if column > _SHOWN_COLUMNS // 2:
        return f"{first + 1}: …{file.text[offset : offset + _SHOWN_COLUMNS]}…"
    count = min(wanted.count("\n") + 3, _SHOWN_LINES)
    return _excerpt(file, first + max(same - _SHOWN_LINES // 2, 0) - 1, count, _SHOWN_COLUMNS)


def _excerpt(file: Lines, first: int, count: int, columns: int) -> str:
    shown = []
    for number in range(max(first, 0), first + count):
        start, stop = file.start_of(number), file.start_of(number + 1)
        if start < stop:
            text = file.text[start : min(stop, start + columns)].removesuffix("\n")
            shown.append(f"{number + 1}: {text}{'…' if stop - start > columns + 1 else ''}")
    return "\n".join(shown)
