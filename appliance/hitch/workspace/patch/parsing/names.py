"""File names as `diff` and git write them: quoted, prefixed, dated."""

import os
import re

from hitch.workspace.patch.operations import invalid

NO_FILE = "/dev/null"

_QUOTED = re.compile(r'"((?:[^"\\]|\\.)*)"')
_ESCAPE = re.compile(rb"\\([0-3][0-7]{2}|.)")
_CONTROLS = dict(zip(b"abtnvfr", b"\a\b\t\n\v\f\r", strict=True))
# After the spaces that a terminal made of a tab.
_DATE = re.compile(r" \d{4}-\d\d-\d\d \d\d:\d\d(:\d\d(\.\d+)?)?( [-+]\d{4}| [A-Z]{3,4})?$")
_COPY_SUFFIX = re.compile(r"(\.(orig|old|bak|new)|~)$")


def unquoted(field: str) -> str:
    if quoted := _QUOTED.match(field):
        return os.fsdecode(_ESCAPE.sub(_unescaped, quoted[1].encode()))
    return field


def name(field: str) -> str:
    """After `---` or `+++`. A tab ends it, and git writes one after any name with a space."""
    before, tab, _ = field.lstrip().partition("\t")
    return unquoted(before if tab else _DATE.sub("", before.rstrip()).rstrip())


def is_dated_as_missing(field: str) -> bool:
    """`diff -N` dates a file that is not there at the epoch, in local time."""
    return bool(re.search(r"\s(1970-01-01|1969-12-31) \d\d:\d\d:00", field))


def git_pair(field: str) -> tuple[str, str]:
    """The names after `diff --git`. Both may hold spaces, but they are equally long."""
    pair = _halves(field)
    return pair if shared_path(*pair) else _halves(field.rstrip())


def _halves(field: str) -> tuple[str, str]:
    middle = len(field) // 2
    return unquoted(field[:middle]), unquoted(field[middle + 1 :])


def shared_path(old: str, new: str) -> str | None:
    """The one file of which `old` and `new` name two versions, if they do."""
    if NO_FILE in (old, new):
        return new.removeprefix("b/") if old == NO_FILE else old.removeprefix("a/")
    for before, after in ((old, new), (old.partition("/")[2], new.partition("/")[2])):
        if before and before == after:
            return before
        if before and _COPY_SUFFIX.sub("", before) == _COPY_SUFFIX.sub("", after):
            return _COPY_SUFFIX.sub("", after)
    return None


def path(old: str, new: str) -> str:
    if found := shared_path(old, new):
        return found
    raise invalid(
        f"The diff names two different files, {old[:200]!r} and {new[:200]!r}.",
        "Name one file on both lines. To rename, use git's `rename from` and `rename to`.",
    )


def _unescaped(escape: re.Match[bytes]) -> bytes:
    code = escape[1]
    return bytes([int(code, 8) if len(code) == 3 else _CONTROLS.get(code[0], code[0])])
