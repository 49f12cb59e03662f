"""A patch's lines, out of whatever they were wrapped in, taken one at a time."""

import re
from collections.abc import Iterator

from hitch.errors import HitchError
from hitch.workspace.patch.operations import invalid

_START = re.compile(r"\*\*\* (Begin Patch|\w+ File:)|diff -|--- \S|Binary files ")
_INDENTED_START = re.compile(r"[ \t]+\*\*\* (Begin Patch|\w+ File:)")
_FENCE = re.compile(r"(`{3,}|~{3,})[\w ]*")
_HEREDOC = re.compile(r"""<<-? ?['"]?(\w+)""")
# No line of a file starts like this inside a patch, so a CR here was added in transit.
_SAVED_WITH_CRLF = re.compile(r"^(@@|\*\*\* |diff -).*\r$", re.MULTILINE)


class Reader:
    def __init__(self, patch: str) -> None:
        if _SAVED_WITH_CRLF.search(patch):
            patch = patch.replace("\r\n", "\n").removesuffix("\r")
        if "\r" in patch and "\n" not in patch.rstrip():
            raise invalid("The patch's lines end in CR alone.", "End each line with LF.")
        lines = patch.removeprefix("\ufeff").lstrip(" \t").removesuffix("\n").split("\n")
        self._position = _start(lines)
        self._lines = lines[: _end(lines, self._position)]
        self.hunks = 0
        self.unindent()

    @property
    def done(self) -> bool:
        return self._position >= len(self._lines)

    def peek(self, ahead: int = 0) -> str:
        """Empty beyond the end."""
        index = self._position + ahead
        return self._lines[index] if index < len(self._lines) else ""

    def take(self) -> str:
        line = self.peek()
        self._position += 1
        return line

    def take_after(self, prefix: str) -> str | None:
        """The rest of the next line, if it starts with `prefix`."""
        return self.take().removeprefix(prefix) if self.peek().startswith(prefix) else None

    def unindent(self) -> None:
        """Removes the spaces in front of the next line."""
        if not self.done:
            self._lines[self._position] = self.peek().lstrip(" \t")

    def ahead(self) -> Iterator[str]:
        """Yields the lines after the next one, without taking them."""
        return (self._lines[index] for index in range(self._position + 1, len(self._lines)))

    def error(self, problem: str, hint: str) -> HitchError:
        if self.done:
            return invalid(f"At the end of the patch: {problem}.", hint)
        place = f"Line {self._position + 1} of the patch, {self.peek()[:120]!r}"
        return invalid(f"{place}: {problem}.", hint)


def _start(lines: list[str]) -> int:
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
    raise invalid(
        "The patch does not begin by naming a file.",
        "Start with `*** Begin Patch` and `*** Update File: PATH`, "
        "or with `--- a/PATH` and `+++ b/PATH`.",
    )


def _end(lines: list[str], start: int) -> int:
    """Where the fence or heredoc that opened before `start` closes."""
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
