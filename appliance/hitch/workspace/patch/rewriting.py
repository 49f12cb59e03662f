"""New lines in place of old ones, keeping what a model cannot see: endings and invalid bytes."""

import re
from collections import defaultdict, deque
from collections.abc import Sequence

from hitch.workspace.patch.encoding import NAME_IT
from hitch.workspace.patch.lines import ending, plain, readable, split
from hitch.workspace.patch.operations import invalid

# Invalid bytes are held as surrogates, and shown as U+FFFD.
_UNREADABLE = re.compile("[\udc80-\udcff\ufffd]+")


def rewritten(old: str, new: str, usual_ending: str) -> str:
    """`new`, in the manner of `old`. A line that both have keeps its bytes."""
    before, after = list(split(old)), list(split(plain(new)))
    # Equal lines are paired from the front, so those at the back are set aside first.
    tail: deque[str] = deque()
    while before and after and plain(before[-1]) == after[-1]:
        tail.appendleft(before.pop())
        after.pop()
    kept = _paired(before, after)
    reused = set(kept.values())
    dropped = [line for index, line in enumerate(before) if index not in reused]
    added = [line for index, line in enumerate(after) if index not in kept]
    fresh = split(with_invalid_bytes("".join(added), "".join(dropped)))
    replaced = iter(dropped)
    result: list[str] = []
    for index in range(len(after)):
        if index in kept:
            result.append(before[kept[index]])
        else:
            neighbour = next(replaced, result[-1] if result else "")
            result.append(next(fresh).replace("\n", ending(neighbour) or usual_ending))
    return "".join([*result, *tail])


def with_invalid_bytes(new: str, old: str) -> str:
    """Give each U+FFFD in `new` the bytes that it stood for in `old`."""
    runs, marks = _UNREADABLE.findall(old), _UNREADABLE.findall(new)
    shown = list(map(readable, runs))
    if not marks or shown == runs:
        return new
    if marks != shown:
        raise invalid(
            "The changed lines hold bytes that are not UTF-8, shown as \ufffd, "
            "and it is unclear which of them the new text keeps.",
            NAME_IT,
        )
    originals = iter(runs)
    return _UNREADABLE.sub(lambda _: next(originals), new)


def ending_at(text: str, offset: int) -> str:
    """Of the line that holds `offset`, or of the one before if it has none."""
    newline = text.find("\n", offset)
    if newline < 0:
        newline = text.rfind("\n")
    return "\r\n" if newline > 0 and text[newline - 1] == "\r" else "\n"


def _paired(before: Sequence[str], after: Sequence[str]) -> dict[int, int]:
    """For each line of `after` that `before` has too, its index there."""
    places: defaultdict[str, deque[int]] = defaultdict(deque)
    for index, line in enumerate(before):
        places[plain(line)].append(index)
    return {index: places[line].popleft() for index, line in enumerate(after) if places[line]}
