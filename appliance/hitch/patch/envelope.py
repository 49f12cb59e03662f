"""Parses Codex's patch format: `*** Begin Patch`, a section for each file, `*** End Patch`."""

import re
from collections.abc import Callable, Iterator
from functools import partial

from hitch.patch.operations import (
    ADD,
    REMOVE,
    CreateFile,
    DeleteFile,
    Hunk,
    MoveFile,
    Operation,
    UpdateFile,
)
from hitch.patch.reader import (
    MARK_EACH_LINE,
    MARKS,
    NO_NEWLINE,
    PatchReader,
    build_hunk,
    is_hunk_line,
    read_heading,
    strip_trailing_blanks,
)

_MARKER = "*** "
_SECTIONS = "A section opens with `*** Add File: `, `*** Update File: ` or `*** Delete File: `."
_INDENTED_MARKER = re.compile(
    r"[ \t]+\*\*\* ((Begin|End) Patch|End of File|(Add|Update|Delete) File:|Move to:)"
)

# Tells whether the file at a path has a line with this text, at any indentation.
HasLine = Callable[[str, str], bool]


def is_envelope_start(first_line: str) -> bool:
    return first_line.startswith(_MARKER)


def parse_envelope(reader: PatchReader, has_line: HasLine) -> Iterator[list[Operation]]:
    """Yields the operations of each section. Text between or after envelopes is skipped."""
    while not reader.done:
        _unindent_marker(reader)
        if reader.peek().startswith(_MARKER):
            yield from _read_envelope(reader, has_line)
        elif reader.peek().startswith(("@@", ADD)):
            raise reader.error("this comes after `*** End Patch`", "Move it into the envelope.")
        else:
            reader.take()


def _read_envelope(reader: PatchReader, has_line: HasLine) -> Iterator[list[Operation]]:
    reader.take_after("*** Begin Patch")
    _skip_to_marker(reader)
    while True:
        yield _read_section(reader, has_line)
        _skip_to_marker(reader)
        if reader.take_after("*** End Patch") is not None:
            return
        if reader.done:
            raise reader.error("`*** End Patch` is missing", "Was it cut short? Send all of it.")


def _read_section(reader: PatchReader, has_line: HasLine) -> list[Operation]:
    if path := _read_path(reader, "*** Add File:"):
        return [CreateFile(path, _read_added_text(reader))]
    if path := _read_path(reader, "*** Delete File:"):
        return [DeleteFile(path)]
    if path := _read_path(reader, "*** Update File:"):
        return _read_update(reader, path, partial(has_line, path))
    raise reader.error("expected a file's section", f"{_SECTIONS} {MARK_EACH_LINE}")


def _read_path(reader: PatchReader, marker: str) -> str | None:
    path = reader.take_after(marker)
    if path is not None and not path.strip():
        raise reader.error(f"the `{marker}` before names no file", "Put the path on its line.")
    return path and path.strip()


def _read_added_text(reader: PatchReader) -> str:
    body = []
    while not reader.done and reader.peek()[:1] in (ADD, ""):
        body.append(reader.take())
    text = "".join(f"{line[1:]}\n" for line in strip_trailing_blanks(body))
    if reader.take_after(f"{NO_NEWLINE} ") is not None:
        text = text.removesuffix("\n")
    _unindent_marker(reader)
    reader.take_after("*** End of File")
    _unindent_marker(reader)
    if reader.peek() and not reader.peek().startswith(_MARKER):
        raise reader.error("expected a line of the new file", "Start each one with `+`.")
    return text


def _read_update(reader: PatchReader, path: str, in_file: Callable[[str], bool]) -> list[Operation]:
    _unindent_unless_context(reader, in_file)
    new_path = _read_path(reader, "*** Move to:")
    revision = tuple(_read_hunks(reader, in_file))
    if not revision and not new_path:
        raise reader.error(f"the update of {path} has no hunk", MARK_EACH_LINE)
    operations: list[Operation] = [UpdateFile(path, revision)] if revision else []
    return [*operations, MoveFile(path, new_path)] if new_path else operations


def _read_hunks(reader: PatchReader, in_file: Callable[[str], bool]) -> Iterator[Hunk]:
    while True:
        _skip_blanks(reader)
        _unindent_unless_context(reader, in_file)
        if not reader.peek().startswith(("@@", *MARKS)):
            return
        heading = read_heading(reader)
        body, has_change = [], False
        while not reader.done and is_hunk_line(reader.peek()):
            has_change = has_change or reader.peek().startswith((ADD, REMOVE))
            body.append(reader.take())
            # No hunk ends before it has changed a line.
            if has_change:
                _unindent_unless_context(reader, in_file)
        at_end = reader.take_after("*** End of File") is not None
        yield build_hunk(reader, heading, body, at_end)


def _unindent_unless_context(reader: PatchReader, in_file: Callable[[str], bool]) -> None:
    """Treats an indented marker as a marker, unless the file being updated has that line.

    A space in front of a marker is a common slip, but it is also how a line of context starts.
    """
    line = reader.peek()
    if not _INDENTED_MARKER.match(line):
        return
    if line.strip() == "*** End Patch":
        following = next((each for each in reader.ahead() if each.strip()), "")
        # Context would be followed by more of the patch.
        if not following.startswith(("@@", _MARKER, *MARKS)):
            reader.unindent()
            return
    reader.count_hunk()
    if not in_file(line.strip()):
        reader.unindent()


def _unindent_marker(reader: PatchReader) -> None:
    if _INDENTED_MARKER.match(reader.peek()):
        reader.unindent()


def _skip_to_marker(reader: PatchReader) -> None:
    _skip_blanks(reader)
    _unindent_marker(reader)


def _skip_blanks(reader: PatchReader) -> None:
    while not reader.done and not reader.peek():
        reader.take()
