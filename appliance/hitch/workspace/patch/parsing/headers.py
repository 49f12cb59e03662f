"""What a unified diff says about a file before its first hunk."""

import re
from dataclasses import dataclass

from hitch.workspace.patch.parsing import names
from hitch.workspace.patch.parsing.reader import Reader

GIT = "diff --git "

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


@dataclass(frozen=True)
class Header:
    path: str
    new_path: str | None = None
    created: bool = False
    deleted: bool = False
    executable: bool | None = None
    was_empty: bool = False


def at_names(reader: Reader) -> bool:
    return reader.peek().startswith("--- ") and reader.peek(1).startswith("+++ ")


def refuse_unsupported(reader: Reader) -> None:
    for pattern, what in _UNSUPPORTED.items():
        if pattern.match(reader.peek()):
            hint = "Leave this file out of the patch, and change it with run_command."
            raise reader.error(f"{what} are not supported", hint)


def read(reader: Reader) -> Header:
    git_names = reader.take_after(GIT)
    fields = _git_fields(reader)
    old, new = (reader.take()[4:], reader.take()[4:]) if at_names(reader) else ("", "")
    mode = fields.get("new mode") or fields.get("new file mode")
    executable = mode.strip().endswith(("755", "775")) if mode else None
    if "rename from" in fields or "rename to" in fields:
        source, target = (names.unquoted(fields.get(f"rename {end}", "")) for end in ("from", "to"))
        if not source or not target:
            raise reader.error("a rename lacks one of its names", "Give `from` and `to`.")
        return Header(source, target, executable=executable)
    heading = reader.peek()
    created = "new file mode" in fields or _is_missing(old, heading.startswith("@@ -0,0 "))
    deleted = "deleted file mode" in fields or _is_missing(new, " +0,0 @@" in heading)
    if created and deleted:
        raise reader.error("the file is both new and deleted", "Name it on one side.")
    # Beside /dev/null, only git's own line shows whether `b/` is a prefix or a folder.
    path = names.shared_path(*names.git_pair(git_names or "")) if created or deleted else None
    pair = (names.name(old), names.name(new)) if old else names.git_pair(git_names or "")
    was_empty = fields.get("index", "").startswith(_EMPTY_BLOBS)
    return Header(path or names.path(*pair), None, created, deleted, executable, was_empty)


def _git_fields(reader: Reader) -> dict[str, str]:
    fields = {}
    while field := _FIELD.match(reader.peek()):
        refuse_unsupported(reader)
        fields[field[1]] = field[2]
        reader.take()
    refuse_unsupported(reader)
    return fields


def _is_missing(field: str, has_no_lines: bool) -> bool:
    return names.name(field) == names.NO_FILE or (has_no_lines and names.is_dated_as_missing(field))
