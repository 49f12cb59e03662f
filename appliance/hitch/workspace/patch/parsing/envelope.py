"""Codex's envelope: `*** Begin Patch`, a section for each file, `*** End Patch`."""

from collections.abc import Iterator

from hitch.workspace.patch.operations import ADD, Create, Delete, Hunk, Move, Operation, Update
from hitch.workspace.patch.parsing import hunks
from hitch.workspace.patch.parsing.reader import Reader

MARKER = "*** "
_SECTIONS = "A section opens with `*** Add File: `, `*** Update File: ` or `*** Delete File: `."


def recognises(first_line: str) -> bool:
    return first_line.startswith(MARKER)


def parse(reader: Reader) -> Iterator[list[Operation]]:
    """The operations of each section. Words between or after envelopes are passed over."""
    while not reader.done:
        if reader.peek().startswith(MARKER):
            yield from _envelope(reader)
        elif reader.peek().startswith(("@@", ADD)):
            raise reader.error("this comes after `*** End Patch`", "Move it into the envelope.")
        else:
            reader.take()


def _envelope(reader: Reader) -> Iterator[list[Operation]]:
    reader.take_after("*** Begin Patch")
    _skip_blanks(reader)
    while True:
        yield _section(reader)
        _skip_blanks(reader)
        if reader.take_after("*** End Patch") is not None:
            return
        if reader.done:
            raise reader.error("`*** End Patch` is missing", "Was it cut short? Send all of it.")


def _section(reader: Reader) -> list[Operation]:
    if path := _path(reader, "*** Add File:"):
        return [Create(path, _added_text(reader))]
    if path := _path(reader, "*** Delete File:"):
        return [Delete(path)]
    if path := _path(reader, "*** Update File:"):
        return _update(reader, path)
    raise reader.error("expected a file's section", f"{_SECTIONS} {hunks.MARK_EACH_LINE}")


def _path(reader: Reader, marker: str) -> str | None:
    path = reader.take_after(marker)
    if path is not None and not path.strip():
        raise reader.error(f"the `{marker}` before names no file", "Put the path on its line.")
    return path and path.strip()


def _added_text(reader: Reader) -> str:
    body = []
    while not reader.done and reader.peek()[:1] in (ADD, ""):
        body.append(reader.take())
    text = "".join(f"{line[1:]}\n" for line in hunks.without_trailing_blanks(body))
    if reader.take_after(f"{hunks.NO_NEWLINE} ") is not None:
        text = text.removesuffix("\n")
    reader.take_after("*** End of File")
    if reader.peek() and not reader.peek().startswith(MARKER):
        raise reader.error("expected a line of the new file", "Start each one with `+`.")
    return text


def _update(reader: Reader, path: str) -> list[Operation]:
    new_path = _path(reader, "*** Move to:")
    revision = tuple(_hunks(reader))
    if not revision and not new_path:
        raise reader.error(f"the update of {path} has no hunk", hunks.MARK_EACH_LINE)
    operations: list[Operation] = [Update(path, revision)] if revision else []
    return [*operations, Move(path, new_path)] if new_path else operations


def _hunks(reader: Reader) -> Iterator[Hunk]:
    _skip_blanks(reader)
    while reader.peek().startswith(("@@", *hunks.MARKS)):
        heading = hunks.read_heading(reader)
        body = []
        while not reader.done and hunks.is_body(reader.peek()):
            body.append(reader.take())
        at_end = reader.take_after("*** End of File") is not None
        yield hunks.hunk(reader, heading, body, at_end)
        _skip_blanks(reader)


def _skip_blanks(reader: Reader) -> None:
    while not reader.done and not reader.peek():
        reader.take()
