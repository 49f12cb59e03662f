"""Applies a patch: parses it, works it out in memory, and hands the changeset to the gate.

A client sends a patch again when its first call timed out. Such a repeat gets the first reply, and
is not applied twice.
"""

import hashlib
import json
import time
from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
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
from hitch.patch.planning import PatchedFile, PatchPlan, PlannedChange
from hitch.patch.report import PatchResult, list_versions, report_patch
from hitch.patch.request import PatchPart, PatchRequest, parse_request
from hitch.patch.syntax_errors import FileVersions, check_syntax, find_checked_language
from hitch.syntax.client import MAX_NOTEBOOK_BYTES
from hitch.workspace.changeset import Aliases, Change, JournalStep, PathState, read_state
from hitch.workspace.letter_case import find_aliases
from hitch.workspace.registry import Workspace
from hitch.workspace.root import FileKind

REPEAT_SECONDS = 600
_MAX_COMPARED_BYTES = 32 * 1024 * 1024

_LABEL_CHARS = 300
_MESSAGE_CHARS = 7000
_REPEATED = (
    "This same patch was applied a moment ago, and was not applied again. To make the same change "
    "twice, send it with other context."
)
_WAITS = "{} is protected, so the whole patch waits for the owner. Nothing is written yet."
_WOULD_WAIT = "It touches a protected path, so it would wait for the owner's approval."

# Syntax is checked while the gate waits for the disk, and awaited after its lock is released.
_CHECKER = ThreadPoolExecutor(4, "syntax-check")


def apply_or_hold_patch(
    gate: Gate,
    approvals: ApprovalStore,
    requester: Requester,
    workspace: Workspace,
    request: PatchRequest,
) -> PatchResult:
    """Applies a patch, or holds all of it for the owner if it touches a protected path."""
    codec = find_codec(request.encoding) if request.encoding else None
    parts = parse_request(request, PatchPlan(workspace.top(), codec).has_line)
    with gate.exclusive():
        # The patch must not be worked out from half of an interrupted change.
        gate.recover(workspace)
        first = None if request.dry_run else _find_original(workspace, gate.journal, request)
        if first and first.receipt:
            first_reply = PatchResult.model_validate(json.loads(first.receipt.reply))
            note = _join_notes(_REPEATED, first.note)
            result = first_reply.model_copy(update={"change_id": first.id, "note": note})
            versions = _load_versions(gate.journal, first, result, codec)
            checking = _CHECKER.submit(check_syntax, versions)
        else:
            planned = _plan_parts(PatchPlan(workspace.top(), codec), parts)
            checking = _CHECKER.submit(check_syntax, list_versions(planned))
            result = _apply_or_hold(gate, approvals, requester, workspace, request, planned)
    errors, note = checking.result()
    return result.model_copy(
        update={"syntax_errors": errors or None, "note": _join_notes(result.note, note)}
    )


def _apply_or_hold(
    gate: Gate,
    approvals: ApprovalStore,
    requester: Requester,
    workspace: Workspace,
    request: PatchRequest,
    planned: Sequence[PlannedChange],
) -> PatchResult:
    changes = [each.change for each in planned]
    # Made first, so that no failure can come after the files have changed.
    result = report_patch(planned, request.dry_run)
    if not planned:
        return result
    summary = _summarize(planned)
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
        if request.dry_run:
            propose_writes(passed, summary, reasons)  # Enforces a request's size limits.
            return result.model_copy(update={"note": f"{result.note} {_WOULD_WAIT}"})
        if held := hold_changes(approvals, requester, workspace, changes, summary, reasons):
            approval, _ = held
            raise approval.refusal(_WAITS.format(next(iter(reasons)))) from None
        raise
    if record is None:
        return result
    return result.model_copy(
        update={"change_id": record.id, "note": _join_notes(result.note, record.note)}
    )


def _plan_parts(plan: PatchPlan, parts: Sequence[PatchPart]) -> list[PlannedChange]:
    """Works out every part in memory, and names the part in any error."""
    for part in parts:
        try:
            for operation in part.operations:
                plan.add(operation)
        except HitchError as error:
            label = replies.head(part.label, _LABEL_CHARS)
            message = replies.head(f"{label}: {error.message}", _MESSAGE_CHARS)
            raise HitchError(error.code, message, f"Nothing was written. {error.hint}") from error
    return plan.changes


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


def _summarize(planned: Sequence[PlannedChange]) -> str:
    first = escape_bytes(str(planned[0].path))
    return f"Patch {first}" + (f" and {len(planned) - 1} more" if len(planned) > 1 else "")


def _join_notes(*notes: str | None) -> str:
    return " ".join(filter(None, notes))


def _hash_request(request: PatchRequest) -> str:
    asked = (request.edits, request.patch, request.encoding)
    return hashlib.sha256(ascii(asked).encode()).hexdigest()


def _find_original(
    workspace: Workspace, journal: Journal, request: PatchRequest
) -> JournalRecord | None:
    """Returns the recent changeset that this same request made, if its edits are still there."""
    record = journal.find_by_request(workspace.id, _hash_request(request))
    if record is None or record.is_expired or time.time() - record.created_at > REPEAT_SECONDS:
        return None
    contents = journal.contents(record.id)
    aliases = find_aliases(workspace.root, (step.parts for step in record.steps))
    is_there = all(_is_still_applied(workspace, contents, step, aliases) for step in record.steps)
    return record if is_there else None


def _load_versions(
    journal: Journal, record: JournalRecord, reply: PatchResult, codec: str | None
) -> list[FileVersions]:
    """Returns an applied patch's source files. Its stored reply is older than the syntax check."""

    def load(state: PathState) -> PatchedFile | None:
        if state.kind is not FileKind.FILE:
            return None
        with (journal.contents(record.id) / state.sha256).open("rb") as stream:
            return PatchedFile(stream.read(MAX_NOTEBOOK_BYTES + 1), codec=codec)

    before = {step.path: step.before for step in record.steps}
    old_paths = {each.new_path: each.path for each in reply.applied}
    return [
        FileVersions(step.path, load(before[old_paths.get(step.path, step.path)]), after)
        for step in record.steps
        if find_checked_language(step.path) and (after := load(step.after))
    ]


def _is_still_applied(
    workspace: Workspace, contents: Path, step: JournalStep, aliases: Aliases
) -> bool:
    path = workspace.top().descend(step.path + "/" * (step.after.kind is FileKind.DIR))
    now = read_state(path.root, path.parts, aliases)
    if now == step.after:
        return True
    if not now.kind is step.before.kind is step.after.kind is FileKind.FILE:
        return False
    # The file has been edited since. Its added lines must still be there, and the removed ones not.
    before, after = (
        _count_lines((contents / s.sha256).read_bytes()) for s in (step.before, step.after)
    )
    with path.open() as stream:
        present = _count_lines(stream.read(_MAX_COMPARED_BYTES))
    return (
        before != after
        and all(present[line] >= after[line] for line in after - before)
        and all(present[line] <= after[line] for line in before - after)
    )


def _count_lines(data: bytes) -> Counter[bytes]:
    return Counter(data.splitlines())
