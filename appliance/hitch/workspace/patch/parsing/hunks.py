"""Hunks, which the envelope and unified diffs write alike."""

import re
from dataclasses import dataclass

from hitch.errors import Code, HitchError
from hitch.workspace.patch import limits
from hitch.workspace.patch.operations import ADD, KEEP, REMOVE, Hunk, HunkLine
from hitch.workspace.patch.parsing.reader import Reader

NO_NEWLINE = "\\"
MARKS = (KEEP, REMOVE, ADD, NO_NEWLINE)
MARK_EACH_LINE = "Start each line of a hunk with a space, `-` or `+`."

_RANGES = re.compile(r"@@ *-(\d{1,9})(?:,(\d{1,9}))? +\+\d{1,9}(?:,(\d{1,9}))?(?!\d)")


@dataclass(frozen=True)
class Heading:
    anchors: tuple[str, ...] = ()
    stated_line: int | None = None
    # How many old and new lines it claims. Models miscount, so this only ever breaks a tie.
    counts: tuple[int, int] | None = None


def read_heading(reader: Reader) -> Heading:
    anchors = []
    while (line := reader.peek()).startswith("@@"):
        count(reader)
        reader.take()
        if ranges := _RANGES.match(line):
            start, old, new = (int(number or 1) for number in ranges.groups())
            # An empty range names the line before it.
            return Heading((), max(start - 1, 0) if old else start, (old, new))
        anchor = line.removeprefix("@@").removeprefix(" ").rstrip().removesuffix("@@")
        if anchor.strip().strip(". "):
            anchors.append(anchor.rstrip())
    return Heading(tuple(anchors))


def is_body(line: str) -> bool:
    # Editors and models drop the space from a blank line of context.
    return not line or line.startswith(MARKS)


def hunk(reader: Reader, heading: Heading, body: list[str], at_end: bool = False) -> Hunk:
    lines: list[HunkLine] = []
    unended = set()
    for line in without_trailing_blanks(body):
        if not line.startswith(NO_NEWLINE):
            lines.append(HunkLine(line[:1] or KEEP, f"{line[1:]}\n"))
        elif line.startswith(f"{NO_NEWLINE} ") and lines:
            unended.add(lines[-1].mark)
        else:
            raise reader.error(f"the hunk before has a stray {line[:40]!r}", MARK_EACH_LINE)
    if not lines:
        raise reader.error("expected the lines of a hunk", MARK_EACH_LINE)
    old_ends, new_ends = (not unended & {KEEP, mark} for mark in (REMOVE, ADD))
    final_newline = None if old_ends == new_ends else new_ends
    at_end = at_end or bool(unended)
    return Hunk(tuple(lines), heading.anchors, heading.stated_line, at_end, final_newline)


def without_trailing_blanks(body: list[str]) -> list[str]:
    """They only set one part of a patch off from the next."""
    end = len(body)
    while end and not body[end - 1]:
        end -= 1
    return body[:end]


def count(reader: Reader) -> None:
    """Counts one hunk, or work that costs as much, against the limit."""
    reader.hunks += 1
    if reader.hunks > limits.MAX_HUNKS:
        message = f"One patch may hold {limits.MAX_HUNKS} hunks."
        raise HitchError(Code.TOO_MANY_EDITS, message, limits.SPLIT)
