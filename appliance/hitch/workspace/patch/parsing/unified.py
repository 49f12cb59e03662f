"""Unified diffs, plain and git's."""

from collections.abc import Iterator

from hitch.workspace.patch.operations import (
    ADD,
    REMOVE,
    Create,
    Delete,
    Hunk,
    Move,
    Operation,
    SetExecutable,
    Update,
    invalid,
)
from hitch.workspace.patch.parsing import headers, hunks, names
from hitch.workspace.patch.parsing.reader import Reader

# Ends a mail from `git format-patch`.
_SIGNATURE = "-- "
_BETWEEN_FILES = ("diff ", "Index: ", "Only in ", "Binary files ")
_NAME_THE_FILE = "Put `--- a/PATH` and `+++ b/PATH` before a file's first `@@`."


def parse(reader: Reader) -> Iterator[list[Operation]]:
    """The operations of each file."""
    _skip_remarks(reader)
    if reader.done:
        raise reader.error("no file was named", _NAME_THE_FILE)
    while not reader.done:
        header = headers.read(reader)
        operations = list(_operations(header, tuple(_hunks(reader))))
        if not operations:
            raise reader.error(f"{header.path} has no hunk", "Open each hunk with `@@`.")
        yield operations
        _skip_remarks(reader)


def _operations(header: headers.Header, revision: tuple[Hunk, ...]) -> Iterator[Operation]:
    if header.created:
        yield Create(header.path, _whole_text(header.path, revision))
    elif header.deleted:
        yield Delete(header.path, revision if revision or header.was_empty else None)
    elif revision:
        yield Update(header.path, revision)
    if header.executable is not None:
        yield SetExecutable(header.path, header.executable)
    if header.new_path:
        yield Move(header.path, header.new_path)


def _whole_text(path: str, revision: tuple[Hunk, ...]) -> str:
    if any(hunk.old.strip("\n") for hunk in revision):
        raise invalid(f"{path} is new, but its hunk has old lines.", "Start each line with `+`.")
    text = "".join(hunk.new for hunk in revision)
    return text.removesuffix("\n") if revision and revision[-1].at_end else text


def _hunks(reader: Reader) -> Iterator[Hunk]:
    while reader.peek().startswith("@@"):
        heading = hunks.read_heading(reader)
        yield hunks.hunk(reader, heading, _body(reader, heading.counts))


def _body(reader: Reader, counts: tuple[int, int] | None) -> list[str]:
    body: list[str] = []
    old, new = counts or (-1, -1)
    complete = False
    while not reader.done and hunks.is_body(line := reader.peek()):
        if _at_next_file(reader, (old, new)) or (complete and _at_signature(reader)):
            return body
        reader.take()
        # Beyond the counted lines, one of spaces alone is as good as blank.
        line = "" if complete and line.isspace() else line
        body.append(line)
        if not line.startswith(hunks.NO_NEWLINE):
            old -= not line.startswith(ADD)
            new -= not line.startswith(REMOVE)
        complete = old == new == 0 or (complete and not line)
    # Taking a line that lost its mark for a remark would silently cut the hunk short.
    if not (complete or reader.done or reader.peek().startswith(("@@", *_BETWEEN_FILES))):
        raise reader.error("expected a line of the hunk", hunks.MARK_EACH_LINE)
    return body


def _at_next_file(reader: Reader, lines_left: tuple[int, int]) -> bool:
    """Removing `-- a` and adding `++ b` at the end of a hunk looks just like naming a file."""
    if not (headers.at_names(reader) and reader.peek(2).startswith("@@")):
        return False
    old, new = (names.name(reader.peek(ahead)[4:]) for ahead in (0, 1))
    return lines_left != (1, 1) or names.shared_path(old, new) is not None


def _at_signature(reader: Reader) -> bool:
    return reader.peek() == _SIGNATURE and reader.peek(1)[:1].isdigit()


def _skip_remarks(reader: Reader) -> None:
    """Pass over what stands between files, but never over a piece of a hunk."""
    # The next mail's message may hold anything.
    pieces = ("@@",) if _at_signature(reader) else ("@@", ADD, REMOVE, "*** ")
    while not (reader.done or reader.peek().startswith(headers.GIT) or headers.at_names(reader)):
        headers.refuse_unsupported(reader)
        if reader.peek().startswith(pieces):
            hint = f"{hunks.MARK_EACH_LINE} {_NAME_THE_FILE}"
            raise reader.error("this belongs to no file's hunk", hint)
        reader.take()
