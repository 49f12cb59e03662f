"""Parses unified diffs, both plain and git's, with their headers and quoted file names."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass

from hitch.patch.operations import (
    ADD,
    REMOVE,
    CreateFile,
    DeleteFile,
    Hunk,
    MoveFile,
    Operation,
    SetExecutable,
    UpdateFile,
    invalid_patch,
)
from hitch.patch.reader import (
    MARK_EACH_LINE,
    NO_NEWLINE,
    PatchReader,
    build_hunk,
    is_hunk_line,
    read_heading,
)

_NO_FILE = "/dev/null"

_QUOTED = re.compile(r'"((?:[^"\\]|\\.)*)"')
_ESCAPE = re.compile(rb"\\([0-3][0-7]{2}|.)")
_CONTROLS = dict(zip(b"abtnvfr", b"\a\b\t\n\v\f\r", strict=True))
# A date after a name, where a terminal has turned the tab into spaces.
_DATE = re.compile(r" \d{4}-\d\d-\d\d \d\d:\d\d(:\d\d(\.\d+)?)?( [-+]\d{4}| [A-Z]{3,4})?$")
_COPY_SUFFIX = re.compile(r"(\.(orig|old|bak|new)|~)$")

_GIT_HEADER = "diff --git "

_FIELD = re.compile(
    r"(index|(?:old|new|new file|deleted file) mode|(?:rename|copy) (?:from|to)"
    r"|(?:dis)?similarity index) (.*)"
)
# Git's names for an empty file, in SHA-1 and SHA-256 repositories.
_EMPTY_BLOBS = ("e69de29", "473a0f4")
_UNSUPPORTED = {
    re.compile(r"GIT binary patch|Binary files .* differ"): "binary patches",
    re.compile(r"(index \S+|[a-z ]+ mode) 120000"): "patches to symlinks",
    re.compile(r"(index \S+|[a-z ]+ mode) 160000"): "patches to submodules",
    re.compile(r"copy from "): "copies",
    re.compile(r"diff --(cc|combined) "): "diffs of merges",
}

# Ends a mail from `git format-patch`.
_SIGNATURE = "-- "
_BETWEEN_FILES = ("diff ", "Index: ", "Only in ", "Binary files ")
_NAME_THE_FILE = "Put `--- a/PATH` and `+++ b/PATH` before a file's first `@@`."


@dataclass(frozen=True)
class _DiffHeader:
    """What a diff says about a file before its first hunk."""

    path: str
    new_path: str | None = None
    created: bool = False
    deleted: bool = False
    executable: bool | None = None
    was_empty: bool = False


def parse_unified_diff(reader: PatchReader) -> Iterator[list[Operation]]:
    """Yields the operations of each file."""
    _skip_remarks(reader)
    if reader.done:
        raise reader.error("no file was named", _NAME_THE_FILE)
    while not reader.done:
        header = _read_header(reader)
        operations = list(_list_operations(header, tuple(_read_hunks(reader))))
        if not operations:
            raise reader.error(f"{header.path} has no hunk", "Open each hunk with `@@`.")
        yield operations
        _skip_remarks(reader)


def _list_operations(header: _DiffHeader, revision: tuple[Hunk, ...]) -> Iterator[Operation]:
    if header.created:
        yield CreateFile(header.path, _whole_text(header.path, revision))
    elif header.deleted:
        yield DeleteFile(header.path, revision if revision or header.was_empty else None)
    elif revision:
        yield UpdateFile(header.path, revision)
    if header.executable is not None:
        yield SetExecutable(header.path, header.executable)
    if header.new_path:
        yield MoveFile(header.path, header.new_path)


def _whole_text(path: str, revision: tuple[Hunk, ...]) -> str:
    if any(hunk.old.strip("\n") for hunk in revision):
        raise invalid_patch(
            f"{path} is new, but its hunk has old lines.", "Start each line with `+`."
        )
    text = "".join(hunk.new for hunk in revision)
    return text.removesuffix("\n") if revision and revision[-1].at_end else text


def _read_hunks(reader: PatchReader) -> Iterator[Hunk]:
    while reader.peek().startswith("@@"):
        heading = read_heading(reader)
        yield build_hunk(reader, heading, _read_body(reader, heading.counts))


def _read_body(reader: PatchReader, counts: tuple[int, int] | None) -> list[str]:
    body: list[str] = []
    old, new = counts or (-1, -1)
    complete = False
    while not reader.done and is_hunk_line(line := reader.peek()):
        if _at_next_file(reader, (old, new)) or (complete and _at_signature(reader)):
            return body
        reader.take()
        # Beyond the counted lines, one of spaces alone is as good as blank.
        line = "" if complete and line.isspace() else line
        body.append(line)
        if not line.startswith(NO_NEWLINE):
            old -= not line.startswith(ADD)
            new -= not line.startswith(REMOVE)
        complete = old == new == 0 or (complete and not line)
    # Taking a line that lost its mark for a remark would silently cut the hunk short.
    if not (complete or reader.done or reader.peek().startswith(("@@", *_BETWEEN_FILES))):
        raise reader.error("expected a line of the hunk", MARK_EACH_LINE)
    return body


def _at_next_file(reader: PatchReader, lines_left: tuple[int, int]) -> bool:
    """Returns whether the next lines name a file.

    A hunk that ends by removing `-- a` and adding `++ b` looks just the same.
    """
    if not (_at_names(reader) and reader.peek(2).startswith("@@")):
        return False
    old, new = (_parse_name(reader.peek(ahead)[4:]) for ahead in (0, 1))
    return lines_left != (1, 1) or _shared_path(old, new) is not None


def _at_signature(reader: PatchReader) -> bool:
    return reader.peek() == _SIGNATURE and reader.peek(1)[:1].isdigit()


def _skip_remarks(reader: PatchReader) -> None:
    """Skips the text between files, but never a piece of a hunk."""
    # The next mail's message may hold anything.
    pieces = ("@@",) if _at_signature(reader) else ("@@", ADD, REMOVE, "*** ")
    while not (reader.done or reader.peek().startswith(_GIT_HEADER) or _at_names(reader)):
        _refuse_unsupported(reader)
        if reader.peek().startswith(pieces):
            hint = f"{MARK_EACH_LINE} {_NAME_THE_FILE}"
            raise reader.error("this belongs to no file's hunk", hint)
        reader.take()


def _at_names(reader: PatchReader) -> bool:
    return reader.peek().startswith("--- ") and reader.peek(1).startswith("+++ ")


def _refuse_unsupported(reader: PatchReader) -> None:
    for pattern, what in _UNSUPPORTED.items():
        if pattern.match(reader.peek()):
            hint = "Leave this file out of the patch, and change it with run_command."
            raise reader.error(f"{what} are not supported", hint)


def _read_header(reader: PatchReader) -> _DiffHeader:
    git_names = reader.take_after(_GIT_HEADER)
    fields = _read_git_fields(reader)
    old, new = (reader.take()[4:], reader.take()[4:]) if _at_names(reader) else ("", "")
    mode = fields.get("new mode") or fields.get("new file mode")
    executable = mode.strip().endswith(("755", "775")) if mode else None
    if "rename from" in fields or "rename to" in fields:
        source, target = (_unquote(fields.get(f"rename {end}", "")) for end in ("from", "to"))
        if not source or not target:
            raise reader.error("a rename lacks one of its names", "Give `from` and `to`.")
        return _DiffHeader(source, target, executable=executable)
    heading = reader.peek()
    created = "new file mode" in fields or _is_missing(old, heading.startswith("@@ -0,0 "))
    deleted = "deleted file mode" in fields or _is_missing(new, " +0,0 @@" in heading)
    if created and deleted:
        raise reader.error("the file is both new and deleted", "Name it on one side.")
    # Beside /dev/null, only git's own line shows whether `b/` is a prefix or a folder.
    path = _shared_path(*_split_git_names(git_names or "")) if created or deleted else None
    pair = (_parse_name(old), _parse_name(new)) if old else _split_git_names(git_names or "")
    was_empty = fields.get("index", "").startswith(_EMPTY_BLOBS)
    return _DiffHeader(
        path or _require_shared_path(*pair), None, created, deleted, executable, was_empty
    )


def _read_git_fields(reader: PatchReader) -> dict[str, str]:
    fields = {}
    while field := _FIELD.match(reader.peek()):
        _refuse_unsupported(reader)
        fields[field[1]] = field[2]
        reader.take()
    _refuse_unsupported(reader)
    return fields


def _is_missing(field: str, has_no_lines: bool) -> bool:
    return _parse_name(field) == _NO_FILE or (has_no_lines and _is_dated_as_missing(field))


def _unquote(field: str) -> str:
    if quoted := _QUOTED.match(field):
        return os.fsdecode(_ESCAPE.sub(_unescape, quoted[1].encode()))
    return field


def _parse_name(field: str) -> str:
    """Returns the name after `---` or `+++`. A tab ends it, as git writes after spaced names."""
    before, tab, _ = field.lstrip().partition("\t")
    return _unquote(before if tab else _DATE.sub("", before.rstrip()).rstrip())


def _is_dated_as_missing(field: str) -> bool:
    """Returns whether the date is the epoch in local time, as `diff -N` gives a missing file."""
    return bool(re.search(r"\s(1970-01-01|1969-12-31) \d\d:\d\d:00", field))


def _split_git_names(field: str) -> tuple[str, str]:
    """Splits the names after `diff --git`. Both may hold spaces, but they are equally long."""
    pair = _halves(field)
    return pair if _shared_path(*pair) else _halves(field.rstrip())


def _halves(field: str) -> tuple[str, str]:
    middle = len(field) // 2
    return _unquote(field[:middle]), _unquote(field[middle + 1 :])


def _shared_path(old: str, new: str) -> str | None:
    """Returns the file of which `old` and `new` name two versions, if they do."""
    if _NO_FILE in (old, new):
        return new.removeprefix("b/") if old == _NO_FILE else old.removeprefix("a/")
    for before, after in ((old, new), (old.partition("/")[2], new.partition("/")[2])):
        if before and before == after:
            return before
        if before and _COPY_SUFFIX.sub("", before) == _COPY_SUFFIX.sub("", after):
            return _COPY_SUFFIX.sub("", after)
    return None


def _require_shared_path(old: str, new: str) -> str:
    if found := _shared_path(old, new):
        return found
    raise invalid_patch(
        f"The diff names two different files, {old[:200]!r} and {new[:200]!r}.",
        "Name one file on both lines. To rename, use git's `rename from` and `rename to`.",
    )


def _unescape(escape: re.Match[bytes]) -> bytes:
    code = escape[1]
    return bytes([int(code, 8) if len(code) == 3 else _CONTROLS.get(code[0], code[0])])
