"""A patch from end to end: parse it, work it out in memory, and hand it to the gate."""

import json
from collections.abc import Callable, Sequence

from hitch import replies
from hitch.errors import Code, HitchError
from hitch.filenames import escape_bytes
from hitch.workspace.changes.changeset import Change
from hitch.workspace.changes.gate import Gate
from hitch.workspace.changes.journal import Receipt
from hitch.workspace.patch import repeats
from hitch.workspace.patch.planning import Draft, Plan
from hitch.workspace.patch.report import Result, report
from hitch.workspace.patch.request import Part, Request, parts_of
from hitch.workspace.registry import Workspace
from hitch.workspace.text import find_codec

_LABEL_CHARS = 300
_MESSAGE_CHARS = 7000
_REPEATED = (
    "This very patch was applied a moment ago, and was not applied again. To make the same change "
    "twice, send it with other context."
)
_WOULD_WAIT = "It touches a protected path, so it would wait for the owner's approval."

# Takes a patch that touches a protected path, and its summary. It returns only from a dry run.
Referral = Callable[[Sequence[Change], str], None]


def apply(workspace: Workspace, gate: Gate, request: Request, refer: Referral) -> Result:
    codec = find_codec(request.encoding) if request.encoding else None
    parts = parts_of(request, Plan(workspace.top(), codec).has_line)
    with gate.exclusive():
        # The patch must not be worked out from half of an interrupted change.
        gate.recover(workspace)
        first = None if request.dry_run else repeats.original(workspace, gate.journal, request)
        if first and first.receipt:
            told = Result.model_validate(json.loads(first.receipt.reply))
            note = _join(_REPEATED, first.note)
            return told.model_copy(update={"change_id": first.id, "note": note})
        drafts = _planned(Plan(workspace.top(), codec), parts)
        changes = [draft.change for draft in drafts]
        # Made first, so that no failure can come after the files have changed.
        result = report(drafts, request.dry_run)
        if not drafts:
            return result
        receipt = Receipt(repeats.request_sha256(request), json.dumps(result.model_dump()))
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


def _join(*notes: str | None) -> str:
    return " ".join(filter(None, notes))


def _planned(plan: Plan, parts: Sequence[Part]) -> list[Draft]:
    for part in parts:
        try:
            for operation in part.operations:
                plan.add(operation)
        except HitchError as error:
            label = replies.head(part.label, _LABEL_CHARS)
            message = replies.head(f"{label}: {error.message}", _MESSAGE_CHARS)
            raise HitchError(error.code, message, f"Nothing was written. {error.hint}") from error
    return plan.drafts


def _summary(drafts: Sequence[Draft]) -> str:
    first = escape_bytes(str(drafts[0].path))
    return f"Patch {first}" + (f" and {len(drafts) - 1} more" if len(drafts) > 1 else "")
