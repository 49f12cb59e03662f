"""Reads a patch line by line, and parses hunks, which both patch formats write alike.

Any prose, Markdown fence or heredoc around the patch is skipped.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from hitch.common.errors import Code, HitchError
from hitch.patch import limits
from hitch.patch.operations import ADD, KEEP, REMOVE, Hunk, HunkLine, invalid_patch

_START = re.compile(r"\*\*\* (Begin Patch|\w+ File:)|diff -|--- \S|Binary files ")
_INDENTED_START = re.compile(r"[ \t]+\*\*\* (Begin Patch|\w+ File:)")
_FENCE = re.compile(r"(`{3,}|~{3,})[\w ]*")
_HEREDOC = re.compile(r"""<<-? ?['"]?(\w+)""")
# No line of a file starts like this inside a patch, so a CR here was added in transit.
_SAVED_WITH_CRLF = re.compile(r"^(@@|\*\*\* |diff -).*\r$", re.MULTILINE)

NO_NEWLINE = "\\"
MARKS = (KEEP, REMOVE, ADD, NO_NEWLINE)
MARK_EACH_LINE = "Start each line of a hunk with a space, `-` or `+`."

_RANGES = re.compile(r"@@ *-(\d{1,9})(?:,(\d{1,9}))? +\+\d{1,9}(?:,(\d{1,9}))?(?!\d)")


class PatchReader:
    def __init__(self, patch: str) -> None:
        if _SAVED_WITH_CRLF.search(patch):
            patch = patch.replace("\r\n", "\n").removesuffix("\r")
        if "\r" in patch and "\n" not in patch.rstrip():
            raise invalid_patch("The patch's lines end in CR alone.", "End each line with LF.")
        lines = patch.removeprefix("\ufeff").lstrip(" \t").removesuffix("\n").split("\n")
        self._position = _find_start(lines)
        self._lines = lines[: _find_end(lines, self._position)]
        self._hunks = 0
        self.unindent()

    @property
    def done(self) -> bool:
        return self._position >= len(self._lines)

    def peek(self, ahead: int = 0) -> str:
        """Returns a coming line without taking it, or "" beyond the end."""
        index = self._position + ahead
        return self._lines[index] if index < len(self._lines) else ""

    def take(self) -> str:
        line = self.peek()
        self._position += 1
        return line

    def take_after(self, prefix: str) -> str | None:
        """Takes the next line if it starts with `prefix`, and returns the rest of it."""
        return self.take().removeprefix(prefix) if self.peek().startswith(prefix) else None

    def unindent(self) -> None:
        """Removes the spaces in front of the next line."""
        if not self.done:
            self._lines[self._position] = self.peek().lstrip(" \t")

    def ahead(self) -> Iterator[str]:
        """Yields the lines after the next one, without taking them."""
        return (self._lines[index] for index in range(self._position + 1, len(self._lines)))

    def count_hunk(self) -> None:
        """Counts one hunk, or work that costs as much, against the limit."""
        self._hunks += 1
        if self._hunks > limits.MAX_HUNKS:
            message = f"One patch may hold {limits.MAX_HUNKS} hunks."
            raise HitchError(Code.TOO_MANY_EDITS, message, limits.SPLIT_HINT)

    def error(self, problem: str, hint: str) -> HitchError:
        if self.done:
            return invalid_patch(f"At the end of the patch: {problem}.", hint)
        place = f"Line {self._position + 1} of the patch, {self.peek()[:120]!r}"
        return invalid_patch(f"{place}: {problem}.", hint)


@dataclass(frozen=True)
class HunkHeading:
    anchors: tuple[str, ...] = ()
    stated_line: int | None = None
    # How many old and new lines it claims. Models miscount, so this only ever breaks a tie.
    counts: tuple[int, int] | None = None


def read_heading(reader: PatchReader) -> HunkHeading:
    anchors = []
    while (line := reader.peek()).startswith("@@"):
        reader.count_hunk()
        reader.take()
        if ranges := _RANGES.match(line):
            start, old, new = (int(number or 1) for number in ranges.groups())
            # An empty range names the line before it.
            return HunkHeading((), max(start - 1, 0) if old else start, (old, new))
        anchor = line.removeprefix("@@").removeprefix(" ").rstrip().removesuffix("@@")
        if anchor.strip().strip(". "):
            anchors.append(anchor.rstrip())
    return HunkHeading(tuple(anchors))


def is_hunk_line(line: str) -> bool:
    # Editors and models drop the space from a blank line of context.
    return not line or line.startswith(MARKS)


def build_hunk(
    reader: PatchReader, heading: HunkHeading, body: list[str], at_end: bool = False
) -> Hunk:
    lines: list[HunkLine] = []
    unended = set()
    for line in strip_trailing_blanks(body):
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


def strip_trailing_blanks(body: list[str]) -> list[str]:
    """Drops blank lines at the end, which only separate one part of a patch from the next."""
    end = len(body)
    while end and not body[end - 1]:
        end -= 1
    return body[:end]


def _find_start(lines: list[str]) -> int:
    indented = None
    for index, line in enumerate(lines):
        if _START.match(line):
            # Before a diff, an indented marker is part of a commit message.
            return indented if indented is not None and line.startswith("*** ") else index
        if indented is None and _INDENTED_START.match(line):
            indented = index
        if line.startswith("@@"):
            break
    if indented is not None:
        return indented
    raise invalid_patch(
        "The patch does not begin by naming a file.",
        "Start with `*** Begin Patch` and `*** Update File: PATH`, "
        "or with `--- a/PATH` and `+++ b/PATH`.",
    )


def _find_end(lines: list[str], start: int) -> int:
    """Returns the line that closes the fence or heredoc that opened before `start`."""
    closers = {closer for line in lines[:start] if (closer := _closer(line))}
    end = len(lines)
    for index in reversed(range(start, len(lines))):
        line = lines[index]
        if line.rstrip() in closers:
            closers.remove(line.rstrip())
            end = index
        elif line.startswith(("@@", "+", "*** ")) or _START.match(line):
            break
    return end


def _closer(line: str) -> str | None:
    opener = _FENCE.fullmatch(line.strip()) or _HEREDOC.search(line)
    return opener[1] if opener else None
