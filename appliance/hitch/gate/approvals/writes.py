"""Holds changes for the owner's approval, shows them, and applies them once they are approved."""

import hashlib
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import PurePosixPath
from typing import BinaryIO

from hitch.common.errors import Code, HitchError
from hitch.gate.apply import Gate
from hitch.gate.approvals.proposals import (
    Approval,
    HeldWrites,
    Proposal,
    Requester,
    escape_invisible,
    request_too_large,
    show_in_full,
)
from hitch.gate.approvals.store import ApprovalStore
from hitch.gate.file_diffs import MAX_FILE_LINES, FileDiff, diff_file
from hitch.gate.journal import JournalRecord
from hitch.gate.review import RefusedChange, ReviewResult, review_changes
from hitch.policy import folder_config
from hitch.policy.patterns import fold
from hitch.workspace.changeset import (
    Aliases,
    Change,
    Content,
    FileContent,
    FolderContent,
    JournalStep,
    LinkContent,
    Override,
    PathState,
    build_step,
    read_state,
)
from hitch.workspace.letter_case import find_aliases
from hitch.workspace.registry import Workspace
from hitch.workspace.root import FileKind

MAX_PATHS = 500
# This counts the new files and the files that they replace, together.
MAX_BYTES = 8 * 2**20

_RULE_FILES = {fold(folder_config.CONFIG_FILE), fold(folder_config.DENY_FILE)}


def hold_changes(
    approvals: ApprovalStore,
    requester: Requester,
    workspace: Workspace,
    changes: Sequence[Change],
    summary: str,
    reasons: Mapping[str, str],
) -> tuple[Approval, frozenset[str]] | None:
    """Asks the owner about those of `changes` that an approval could let through.

    `reasons` says, by path, why each one waits. Returns the request and the paths in it, or None
    if nothing is left to ask about but the folders above those paths.
    """
    passed = review_approvable(workspace, changes).passed
    paths = frozenset(str(change.path) for change in passed)
    if paths <= {str(folder) for path in reasons for folder in PurePosixPath(path).parents}:
        return None
    return approvals.ask(requester, propose_writes(passed, summary, reasons)), paths


def review_approvable(workspace: Workspace, changes: Sequence[Change]) -> ReviewResult:
    """Reviews changes as if approved. That lifts only protection: no denial, and no tier."""
    waived, refused = [], []
    for change in changes:
        if _RULE_FILES.isdisjoint(map(fold, change.path.parts)):
            waived.append(replace(change, waived=Override.PROTECTION))
        else:
            message = f"{change.path} sets the tier and what is denied. Only the owner edits it."
            error = HitchError(Code.PROTECTED_PATH, message, "Tell the owner what you need.")
            refused.append(RefusedChange(change, error))
    review = review_changes(workspace, waived)
    return ReviewResult(review.passed, refused + review.refused)


def propose_writes(passed: Sequence[Change], summary: str, reasons: Mapping[str, str]) -> Proposal:
    """Builds a proposal from what `review_approvable` passed. `reasons` says why paths wait."""
    if len(passed) > MAX_PATHS:
        raise request_too_large(f"{MAX_PATHS} paths")
    contents = _HeldContents()
    aliases = find_aliases(passed[0].path.root, (c.path.parts for c in passed)) if passed else {}
    steps = [contents.step(c, aliases) for c in sorted(passed, key=lambda each: each.path.parts)]
    files = [_diff_step(step, contents.by_sha256, reasons.get(step.path)) for step in steps]
    lines = show_in_full(
        line
        for step, file in zip(steps, files, strict=True)
        for line in (*_show_header(step, contents.by_sha256, reasons.get(step.path)), *file.lines)
    )
    if any(file.omitted for file in files):
        raise request_too_large(f"{MAX_FILE_LINES:,} lines of a file")
    shown = [
        file.model_copy(update={"lines": [s[0] + escape_invisible(s[1:]) for s in file.lines]})
        for file in files
    ]
    new = {s.after.sha256: contents.by_sha256[s.after.sha256] for s in steps if s.after.sha256}
    return Proposal(HeldWrites(steps=tuple(steps)), summary, lines, new, shown)


def apply_approved_writes(
    gate: Gate,
    workspace: Workspace,
    writes: HeldWrites,
    contents: Mapping[str, bytes],
    summary: str,
) -> JournalRecord | None:
    """Applies held writes, if policy still allows them and none of their paths has changed."""
    with gate.exclusive():
        gate.recover(workspace)
        top = workspace.top()
        changes = [
            Change(
                top.descend(step.path + "/" * (step.after.kind is FileKind.DIR)),
                _load_content(step.after, contents),
                step.before.sha256 or None,
            )
            for step in writes.steps
        ]
        # Policy first: a conflict would reveal something about a file that is denied by now.
        review = review_approvable(workspace, changes)
        if review.refused:
            raise review.refused[0].error
        aliases = find_aliases(workspace.root, (step.parts for step in writes.steps))
        for step in writes.steps:
            _require_unchanged(step, read_state(workspace.root, step.parts, aliases))
        return gate.apply(workspace, review.passed, summary)


class _HeldContents:
    """Reads each file once, so that the bytes that are shown are the bytes that are stored."""

    def __init__(self) -> None:
        self.by_sha256: dict[str, bytes] = {}
        self._bytes_left = MAX_BYTES

    def step(self, change: Change, aliases: Aliases) -> JournalStep:
        step = build_step(change, self._store, aliases)
        if not change.is_based_on(step.before):
            raise _conflict_error(step.path)
        # Without the time, a command that is run again makes the same request.
        return replace(step, after=replace(step.after, mtime_ns=None))

    def _store(self, stream: BinaryIO, _size: int | None) -> str:
        with stream:
            data = stream.read(self._bytes_left + 1)
        self._bytes_left -= len(data)
        if self._bytes_left < 0:
            raise request_too_large(f"{MAX_BYTES // 2**20} MiB, of old and new files together")
        sha256 = hashlib.sha256(data).hexdigest()
        self.by_sha256[sha256] = data
        return sha256


def _diff_step(step: JournalStep, contents: Mapping[str, bytes], reason: str | None) -> FileDiff:
    sides = [(state, contents.get(state.sha256, b"")) for state in (step.before, step.after)]
    old, new = (_decode_text(*side) for side in sides)
    file = diff_file(escape_invisible(step.path), step.before, step.after, old, new)
    is_text = not any(state.kind is FileKind.LINK or 0 in data for state, data in sides)
    states = file.note if is_text else " → ".join(_describe_state(*side) for side in sides)
    note = ", ".join(filter(None, [states, reason]))
    return file.model_copy(update={"note": escape_invisible(note) or None})


def _show_header(
    step: JournalStep, contents: Mapping[str, bytes], reason: str | None
) -> Iterator[str]:
    old, new = (contents.get(state.sha256, b"") for state in (step.before, step.after))
    yield f"--- {step.path}  ({_describe_state(step.before, old)})"
    yield f"+++ {step.path}  ({_describe_state(step.after, new)})" + f"  [{reason}]" * bool(reason)


def _describe_state(state: PathState, data: bytes) -> str:
    if state.kind is FileKind.LINK:
        return f"symlink to {os.fsdecode(data)}"
    plain = f"{state.kind} {state.mode:o}" if state.mode else state.kind.value
    return f"{plain}, binary, {len(data):,} bytes, sha256 {state.sha256}" if 0 in data else plain


def _decode_text(state: PathState, data: bytes) -> str:
    is_text = state.kind is FileKind.FILE and 0 not in data
    return data.decode(errors="surrogateescape") if is_text else ""


def _load_content(state: PathState, contents: Mapping[str, bytes]) -> Content | None:
    match state.kind:
        case FileKind.FILE:
            return FileContent.holding(contents[state.sha256], state.mode)
        case FileKind.LINK:
            return LinkContent(os.fsdecode(contents[state.sha256]))
    return FolderContent(state.mode) if state.kind is FileKind.DIR else None


def _require_unchanged(step: JournalStep, now: PathState) -> None:
    # Another request may have made the same folder.
    if now != step.before and not (now.kind is step.after.kind is FileKind.DIR):
        raise _conflict_error(step.path)


def _conflict_error(path: str) -> HitchError:
    message = f"{path} has changed since this was asked for. Nothing was written."
    return HitchError(Code.CONFLICT, message, "Make the change again, and ask again.")
