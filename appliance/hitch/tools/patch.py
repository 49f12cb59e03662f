"""Editing files."""

from collections.abc import Sequence
from functools import partial
from itertools import accumulate

from pydantic import Field

from hitch import replies
from hitch.approvals import writes
from hitch.handoff.folder import is_handoff
from hitch.policy.schema import Tier, Toolset
from hitch.scopes import Scope
from hitch.tools.tool import Arguments, Call, tool
from hitch.values import Omissible, Value
from hitch.workspace.changes.changeset import Change, Waiver
from hitch.workspace.changes.history import Changed, changed
from hitch.workspace.changes.review import review
from hitch.workspace.changes.undo import undo
from hitch.workspace.patch.apply import apply
from hitch.workspace.patch.report import Result
from hitch.workspace.patch.request import Edit, Request
from hitch.workspace.text import MAX_ENCODING_CHARS


class PatchArguments(Arguments):
    edits: tuple[Edit, ...] = ()
    patch: str = ""
    dry_run: bool = False
    encoding: str | None = Field(None, max_length=MAX_ENCODING_CHARS)


class UndoArguments(Arguments):
    change_id: str = Field(max_length=64)


class Undone(Value):
    undone: str
    # Of the undo itself. None when the files were already as before.
    change_id: str | None
    changes: list[Changed]
    total_changes: int
    note: Omissible[str] = None


@tool("Apply a patch", Scope.WRITE, Tier.WRITE, destructive=True)
def apply_patch(call: Call, arguments: PatchArguments) -> Result:
    """Create, update, delete or move files, all or nothing. Give `patch` (a `*** Begin Patch`
    envelope or a unified diff) or `edits`, applied in order: create takes newText, update replaces
    the one exact occurrence of oldText (or each, with replaceAll) with newText, move takes newPath.
    expectedSha256 is from read_file. Paths start at the workspace's root. Line endings, encoding
    and mode are kept. Stale or ambiguous context is refused.
    """
    request = Request(**{name: getattr(arguments, name) for name in Request.model_fields})
    return apply(call.workspace, call.services.gate, request, partial(_refer, call, request))


@tool("Undo a change", Scope.WRITE, Tier.WRITE, destructive=True)
def undo_change(call: Call, arguments: UndoArguments) -> Undone:
    """Take back a patch, a command's changes or an undo, by its changeId. If one of its files has
    changed since, nothing is touched."""
    waived = _waiver(call, arguments.change_id)
    record = undo(call.services.gate, call.workspace, arguments.change_id, waived)
    changes = changed(record.steps if record else ())
    return Undone(
        undone=arguments.change_id,
        change_id=record.id if record else None,
        changes=_fitting(changes),
        total_changes=len(changes),
        note=record.note if record else None,
    )


def _refer(call: Call, request: Request, changes: Sequence[Change], summary: str) -> None:
    """The whole patch waits for the owner, unless a part of it can never be approved."""
    verdict = writes.approvable(call.workspace, changes)
    if verdict.refused:
        raise verdict.refused[0].error
    refused = review(call.workspace, changes).refused
    protected = {str(each.change.path): "protected" for each in refused}
    proposal = writes.propose(verdict.passed, summary, protected)
    if not request.dry_run:
        approval = call.services.approvals.ask(call.asker("apply_patch"), proposal)
        why = f"{next(iter(protected))} is protected, so the whole patch waits for the owner."
        raise approval.refusal(f"{why} Nothing is written yet.")


def _waiver(call: Call, change_id: str) -> Waiver:
    """While the handoff tools may write their files, that may also be taken back."""
    record = call.services.gate.journal.find(change_id)
    is_own = record and Toolset.HANDOFF in call.workspace.policy.toolsets and is_handoff(record)
    return Waiver.PROTECTION if is_own else Waiver.NONE


def _fitting(changes: list[Changed]) -> list[Changed]:
    spent = accumulate(replies.cost(change.path) + 30 for change in changes)
    return changes[: sum(total <= replies.CONTENT_CHARS // 4 for total in spent)]
