"""Checks a patch request against the limits, and parses it into operations."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from hitch.common.errors import Code, HitchError
from hitch.common.values import Value
from hitch.patch import envelope, limits, unified
from hitch.patch.operations import (
    CreateFile,
    DeleteFile,
    ExpectHash,
    MoveFile,
    Operation,
    TextReplacement,
    UpdateFile,
    invalid_patch,
)
from hitch.patch.reader import PatchReader

Action = Literal["create", "update", "delete", "move"]

_FIELDS_HINT = (
    "create takes newText; update takes oldText and newText; move takes newPath. "
    "To replace a whole file, delete it and create it in one call."
)


class Edit(Value):
    path: str
    action: Action
    old_text: str | None = None
    new_text: str | None = None
    new_path: str | None = None
    expected_sha256: str | None = None
    replace_all: bool | None = None


class PatchRequest(Value):
    edits: tuple[Edit, ...] = ()
    patch: str = ""
    dry_run: bool = False
    encoding: str | None = None


@dataclass(frozen=True)
class PatchPart:
    """One edit, or one file of a patch. Errors begin with its `label`."""

    label: str
    operations: Sequence[Operation]


def parse_request(request: PatchRequest, has_line: envelope.HasLine) -> list[PatchPart]:
    """Returns the operations of each edit, or of each file in the patch."""
    if bool(request.edits) == bool(request.patch):
        raise invalid_patch("Give either `edits` or `patch`.", "Send one of the two, not empty.")
    edited = (text or "" for edit in request.edits for text in (edit.old_text, edit.new_text))
    _check_size("".join([request.patch, *edited]))
    parts = []
    found = _from_patch(request.patch, has_line) if request.patch else _from_edits(request.edits)
    for part in found:
        parts.append(part)
        if len(parts) > limits.MAX_EDITS:
            message = f"One patch may hold {limits.MAX_EDITS} edits or files."
            raise HitchError(Code.TOO_MANY_EDITS, message, limits.SPLIT_HINT)
    return parts


def _check_size(text: str) -> None:
    try:
        size = len(text.encode())
    except UnicodeEncodeError as error:
        raise invalid_patch(
            "The text holds half of a surrogate pair.", "Send valid Unicode."
        ) from error
    if size > limits.MAX_PATCH_BYTES:
        message = f"One patch may hold {limits.MAX_PATCH_BYTES // limits.MIB} MiB of text."
        raise HitchError(Code.PATCH_TOO_LARGE, message, limits.SPLIT_HINT)


def _from_patch(patch: str, has_line: envelope.HasLine) -> Iterator[PatchPart]:
    if patch.count("\n") > limits.MAX_LINES:
        message = f"One patch may hold {limits.MAX_LINES:,} lines."
        raise HitchError(Code.PATCH_TOO_LARGE, message, limits.SPLIT_HINT)
    reader = PatchReader(patch)
    if envelope.is_envelope_start(reader.peek()):
        files = envelope.parse_envelope(reader, has_line)
    else:
        files = unified.parse_unified_diff(reader)
    for operations in files:
        yield PatchPart(operations[0].path, operations)


def _from_edits(edits: Sequence[Edit]) -> Iterator[PatchPart]:
    for index, edit in enumerate(edits):
        if problem := _find_problem(edit):
            raise invalid_patch(f"edits[{index}]: {edit.action} {problem}.", _FIELDS_HINT)
        yield PatchPart(f"edits[{index}] ({edit.path})", list(_edit_operations(edit)))


def _find_problem(edit: Edit) -> str | None:
    """Returns what is wrong with an edit. A field that would be ignored is a sign of a mistake."""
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


def _edit_operations(edit: Edit) -> Iterator[Operation]:
    every = bool(edit.replace_all)
    replacement = (
        TextReplacement(edit.old_text, edit.new_text or "", every) if edit.old_text else None
    )
    if edit.expected_sha256:
        yield ExpectHash(edit.path, edit.expected_sha256)
    if edit.action == "create":
        yield CreateFile(edit.path, edit.new_text or "")
    elif edit.action == "delete":
        yield DeleteFile(edit.path, replacement)
    elif replacement:
        yield UpdateFile(edit.path, replacement)
    if edit.new_path:
        yield MoveFile(edit.path, edit.new_path)
