"""What the caller sent, checked against the limits and turned into operations."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from hitch.errors import Code, HitchError
from hitch.values import Value
from hitch.workspace.patch import limits
from hitch.workspace.patch.operations import (
    Create,
    Delete,
    Expect,
    Move,
    Operation,
    Replacement,
    Update,
    invalid,
)
from hitch.workspace.patch.parsing import envelope, unified
from hitch.workspace.patch.parsing.reader import Reader

Action = Literal["create", "update", "delete", "move"]


class Edit(Value):
    path: str
    action: Action
    old_text: str | None = None
    new_text: str | None = None
    new_path: str | None = None
    expected_sha256: str | None = None
    replace_all: bool | None = None


class Request(Value):
    edits: tuple[Edit, ...] = ()
    patch: str = ""
    dry_run: bool = False
    encoding: str | None = None


@dataclass(frozen=True)
class Part:
    """One edit, or one file of a patch. Errors begin with its `label`."""

    label: str
    operations: Sequence[Operation]


def parts_of(request: Request, has_line: envelope.HasLine) -> list[Part]:
    if bool(request.edits) == bool(request.patch):
        raise invalid("Give either `edits` or `patch`.", "Send one of the two, not empty.")
    edited = (text or "" for edit in request.edits for text in (edit.old_text, edit.new_text))
    _check_size("".join([request.patch, *edited]))
    parts = []
    found = _from_patch(request.patch, has_line) if request.patch else _from_edits(request.edits)
    for part in found:
        parts.append(part)
        if len(parts) > limits.MAX_EDITS:
            message = f"One patch may hold {limits.MAX_EDITS} edits or files."
            raise HitchError(Code.TOO_MANY_EDITS, message, limits.SPLIT)
    return parts


def _check_size(text: str) -> None:
    try:
        size = len(text.encode())
    except UnicodeEncodeError as error:
        raise invalid("The text holds half of a surrogate pair.", "Send valid Unicode.") from error
    if size > limits.MAX_PATCH_BYTES:
        message = f"One patch may hold {limits.MAX_PATCH_BYTES // limits.MIB} MiB of text."
        raise HitchError(Code.PATCH_TOO_LARGE, message, limits.SPLIT)


def _from_patch(patch: str, has_line: envelope.HasLine) -> Iterator[Part]:
    if patch.count("\n") > limits.MAX_LINES:
        message = f"One patch may hold {limits.MAX_LINES:,} lines."
        raise HitchError(Code.PATCH_TOO_LARGE, message, limits.SPLIT)
    reader = Reader(patch)
    is_envelope = envelope.recognises(reader.peek())
    for operations in envelope.parse(reader, has_line) if is_envelope else unified.parse(reader):
        yield Part(operations[0].path, operations)


def _from_edits(edits: Sequence[Edit]) -> Iterator[Part]:
    for index, edit in enumerate(edits):
        if problem := _problem(edit):
            raise invalid(f"edits[{index}]: {edit.action} {problem}.", _FIELDS)
        yield Part(f"edits[{index}] ({edit.path})", list(_operations(edit)))


_FIELDS = (
    "create takes newText; update takes oldText and newText; move takes newPath. "
    "To replace a whole file, delete it and create it in one call."
)


def _problem(edit: Edit) -> str | None:
    """A field that would be ignored shows that something else was meant."""
    if bool(edit.new_path) != (edit.action == "move"):
        return "takes no newPath" if edit.new_path else "needs newPath"
    if edit.replace_all and (edit.action == "delete" or not edit.old_text):
        return "takes replaceAll only to replace oldText with newText"
    if edit.action == "create":
        return (
            "takes no oldText or expectedSha256" if edit.old_text or edit.expected_sha256 else None
        )
    if edit.action == "delete":
        return "takes no newText" if edit.new_text else None
    if not edit.old_text and (edit.action == "update" or edit.new_text):
        return "needs oldText"
    return None


def _operations(edit: Edit) -> Iterator[Operation]:
    every = bool(edit.replace_all)
    replacement = Replacement(edit.old_text, edit.new_text or "", every) if edit.old_text else None
    if edit.expected_sha256:
        yield Expect(edit.path, edit.expected_sha256)
    if edit.action == "create":
        yield Create(edit.path, edit.new_text or "")
    elif edit.action == "delete":
        yield Delete(edit.path, replacement)
    elif replacement:
        yield Update(edit.path, replacement)
    if edit.new_path:
        yield Move(edit.path, edit.new_path)
