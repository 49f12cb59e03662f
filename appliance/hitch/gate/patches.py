"""MERGED: write one docstring for this file.

Knowing a patch that is sent again, as a client does when its first call timed out.

A patch from end to end: parse it, work it out in memory, and hand it to the gate.
"""

import hashlib
import json
import time
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path

from hitch.common import replies
from hitch.common.errors import Code, HitchError
from hitch.common.filenames import escape_bytes
from hitch.common.filetypes import find_codec
from hitch.gate.apply import Gate
from hitch.gate.approvals.proposals import Requester
from hitch.gate.approvals.store import ApprovalStore
from hitch.gate.approvals.writes import hold_changes, propose_writes, review_approvable
from hitch.gate.journal import Journal, JournalRecord, PatchReceipt
from hitch.gate.review import review_changes
from hitch.patch.planning import PatchPlan, PlannedChange
from hitch.patch.report import PatchResult, report_patch
from hitch.patch.request import PatchPart, PatchRequest, parse_request
from hitch.workspace.changeset import Change, JournalStep, read_state
from hitch.workspace.registry import Workspace
from hitch.workspace.root import FileKind

REPEAT_SECONDS = 600
_MAX_COMPARED_BYTES = 32 * 1024 * 1024


def _hash_request(request: PatchRequest) -> str:
    asked = (request.edits, request.patch, request.encoding)
    return hashlib.sha256(ascii(asked).encode()).hexdigest()


def _find_original(
    workspace: Workspace, journal: Journal, request: PatchRequest
) -> JournalRecord | None:
    """The recent changeset that this very request made, if what it did is still there."""
    record = journal.answered(workspace.id, _hash_request(request))
    if record is None or record.is_expired or time.time() - record.created_at > REPEAT_SECONDS:
        return None
    contents = journal.contents(record.id)
    return record if all(_is_in_force(workspace, contents, s) for s in record.steps) else None


def _is_in_force(workspace: Workspace, contents: Path, step: JournalStep) -> bool:
    path = workspace.top().descend(step.path + "/" * (step.after.kind is FileKind.DIR))
    now = read_state(path.root, path.parts)
    if now == step.after:
        return True
    if not now.kind is step.before.kind is step.after.kind is FileKind.FILE:
        return False
    # The file has been edited since. Its added lines must still be there, and the removed ones not.
    before, after = (_lines((contents / s.sha256).read_bytes()) for s in (step.before, step.after))
    with path.open() as stream:
        present = _lines(stream.read(_MAX_COMPARED_BYTES))
    return (
        before != after
        and all(present[line] >= after[line] for line in after - before)
        and all(present[line] <= after[line] for line in before - after)
    )


def _lines(data: bytes) -> Counter[bytes]:
    return Counter(data.splitlines())


_LABEL_CHARS = 300
_MESSAGE_CHARS = 7000
_REPEATED = (
    "This very patch was applied a moment ago, and was not applied again. To make the same change "
    "twice, send it with other context."
)
_WAITS = "{} is protected, so the whole patch waits for the owner. Nothing is written yet."
_WOULD_WAIT = "It touches a protected path, so it would wait for the owner's approval."

# Takes a patch that touches a protected path, and its summary. It returns only from a dry run.
Referral = Callable[[Sequence[Change], str], None]


def run_patch(
    workspace: Workspace, gate: Gate, request: PatchRequest, refer: Referral
) -> PatchResult:
    codec = find_codec(request.encoding) if request.encoding else None
    parts = parse_request(request, PatchPlan(workspace.top(), codec).has_line)
    with gate.exclusive():
        # The patch must not be worked out from half of an interrupted change.
        gate.recover(workspace)
        first = None if request.dry_run else _find_original(workspace, gate.journal, request)
        if first and first.receipt:
            told = PatchResult.model_validate(json.loads(first.receipt.reply))
            note = _join(_REPEATED, first.note)
            return told.model_copy(update={"change_id": first.id, "note": note})
        drafts = _plan_parts(PatchPlan(workspace.top(), codec), parts)
        changes = [draft.change for draft in drafts]
        # Made first, so that no failure can come after the files have changed.
        result = report_patch(drafts, request.dry_run)
        if not drafts:
            return result
        receipt = PatchReceipt(_hash_request(request), json.dumps(result.model_dump()))
        try:
            if request.dry_run:
                gate.check(workspace, changes)
                return result
            record = gate.apply(workspace, changes, _summary(drafts), receipt=receipt)
        except HitchError as error:
            if error.code is not Code.PROTECTED_PATH:
                raise
            refer(changes, _summary(drafts))
            return result.model_copy(update={"note": f"{result.note} {_WOULD_WAIT}"})
    if record is None:
        return result
    return result.model_copy(
        update={"change_id": record.id, "note": _join(result.note, record.note)}
    )


def apply_or_hold_patch(
    gate: Gate,
    approvals: ApprovalStore,
    requester: Requester,
    workspace: Workspace,
    request: PatchRequest,
) -> PatchResult:
    codec = find_codec(request.encoding) if request.encoding else None
    parts = parse_request(request, PatchPlan(workspace.top(), codec).has_line)
    with gate.exclusive():
        # The patch must not be worked out from half of an interrupted change.
        gate.recover(workspace)
        first = None if request.dry_run else _find_original(workspace, gate.journal, request)
        if first and first.receipt:
            told = PatchResult.model_validate(json.loads(first.receipt.reply))
            note = _join(_REPEATED, first.note)
            return told.model_copy(update={"change_id": first.id, "note": note})
        drafts = _plan_parts(PatchPlan(workspace.top(), codec), parts)
        changes = [draft.change for draft in drafts]
        # Made first, so that no failure can come after the files have changed.
        result = report_patch(drafts, request.dry_run)
        if not drafts:
            return result
        summary = _summary(drafts)
        receipt = PatchReceipt(_hash_request(request), json.dumps(result.model_dump()))
        try:
            if request.dry_run:
                gate.check(workspace, changes)
                return result
            record = gate.apply(workspace, changes, summary, receipt=receipt)
        except HitchError as error:
            if error.code is not Code.PROTECTED_PATH:
                raise
            passed, reasons = _review_protected(workspace, changes)
            if not request.dry_run:
                held = hold_changes(approvals, requester, workspace, changes, summary, reasons)
                raise (
                    held[0].refusal(_WAITS.format(next(iter(reasons)))) if held else error
                ) from None
            propose_writes(passed, summary, reasons)  # For its limits.
            return result.model_copy(update={"note": f"{result.note} {_WOULD_WAIT}"})
    if record is None:
        return result
    return result.model_copy(
        update={"change_id": record.id, "note": _join(result.note, record.note)}
    )


def _review_protected(
    workspace: Workspace, changes: Sequence[Change]
) -> tuple[list[Change], dict[str, str]]:
    """Returns the changes that would wait, and the reason for each protected path.

    A patch waits as a whole, so it is refused if any part of it can never be approved.
    """
    approvable = review_approvable(workspace, changes)
    if approvable.refused:
        raise approvable.refused[0].error
    refused = review_changes(workspace, changes).refused
    return approvable.passed, {str(each.change.path): "protected" for each in refused}


def _join(*notes: str | None) -> str:
    return " ".join(filter(None, notes))


def _plan_parts(plan: PatchPlan, parts: Sequence[PatchPart]) -> list[PlannedChange]:
    for part in parts:
        try:
            for operation in part.operations:
                plan.add(operation)
        except HitchError as error:
            label = replies.head(part.label, _LABEL_CHARS)
            message = replies.head(f"{label}: {error.message}", _MESSAGE_CHARS)
            raise HitchError(error.code, message, f"Nothing was written. {error.hint}") from error
    return plan.drafts


def _summary(drafts: Sequence[PlannedChange]) -> str:
    first = escape_bytes(str(drafts[0].path))
    return f"Patch {first}" + (f" and {len(drafts) - 1} more" if len(drafts) > 1 else "")
