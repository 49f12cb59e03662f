"""A patch from end to end: parse it, work it out in memory, and hand it to the gate."""

from collections.abc import Sequence

from hitch import replies
from hitch.errors import HitchError
from hitch.workspace.changes.gate import Gate
from hitch.workspace.patch.planning import Draft, Plan
from hitch.workspace.patch.report import Result, report
from hitch.workspace.patch.request import Part, Request, parts_of
from hitch.workspace.registry import Workspace

_LABEL_CHARS = 300
_MESSAGE_CHARS = 7000


def apply(workspace: Workspace, gate: Gate, request: Request) -> Result:
    parts = parts_of(request)
    with gate.exclusive():
        # The patch must not be worked out from half of an interrupted change.
        gate.recover(workspace)
        drafts = _planned(workspace, parts)
        changes = [draft.change for draft in drafts]
        # Made first, so that no failure can come after the files have changed.
        result = report(drafts, request.dry_run)
        if request.dry_run:
            gate.check(workspace, changes)
            return result
        record = gate.apply(workspace, changes, _summary(drafts)) if drafts else None
    return result.model_copy(update={"change_id": record.id if record else None})


def _planned(workspace: Workspace, parts: Sequence[Part]) -> list[Draft]:
    plan = Plan(workspace.top())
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
    first = str(drafts[0].path).encode(errors="replace").decode()
    return f"Patch {first}" + (f" and {len(drafts) - 1} more" if len(drafts) > 1 else "")
