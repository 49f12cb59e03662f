"""Tools that edit files and undo changes. Both write through the gate."""

from functools import reduce
from itertools import accumulate
from operator import and_
from typing import Annotated

from pydantic import Field

from hitch.common import replies
from hitch.common.callers import Scope
from hitch.common.filetypes import MAX_ENCODING_CHARS
from hitch.common.values import Omissible, Value
from hitch.gate.history import ChangedPath, list_changed_paths
from hitch.gate.journal import KEPT_CHANGESETS
from hitch.gate.patches import apply_or_hold_patch
from hitch.gate.undo import undo_changesets
from hitch.patch.report import PatchResult
from hitch.patch.request import Edit, PatchRequest
from hitch.policy.schema import Tier, Toolset
from hitch.tools.capabilities import import_tools
from hitch.tools.framework.tool import Call, DraftArguments, tool
from hitch.workspace.changeset import Override

ChangeId = Annotated[str, Field(max_length=64)]


class PatchArguments(DraftArguments):
    edits: tuple[Edit, ...] = ()
    patch: str = ""
    dry_run: bool = False
    encoding: str | None = Field(None, max_length=MAX_ENCODING_CHARS)


class UndoArguments(DraftArguments):
    change_id: ChangeId
    more_ids: tuple[ChangeId, ...] = Field((), max_length=KEPT_CHANGESETS)


class UndoReply(Value):
    undone: str
    # The id of the undo itself. None when the files were already as before.
    change_id: str | None
    changes: list[ChangedPath]
    total_changes: int
    note: Omissible[str] = None


@tool("Apply a patch", Scope.WRITE, Tier.WRITE, destructive=True)
def apply_patch(call: Call, arguments: PatchArguments) -> PatchResult:
    """Create, update, delete or move files, all or nothing. Give `patch` (a `*** Begin Patch`
    envelope or a unified diff) or `edits`, applied in order: create takes newText, update replaces
    the one exact occurrence of oldText (or each, with replaceAll) with newText, move takes newPath.
    expectedSha256 is from read_file. Paths start at the workspace's root. Line endings, encoding
    and mode are kept. Stale or ambiguous context is refused.
    """
    request = PatchRequest(**{name: getattr(arguments, name) for name in PatchRequest.model_fields})
    gate, approvals = call.gate, call.services.approvals
    requester = call.make_requester("apply_patch")
    result = apply_or_hold_patch(gate, approvals, requester, call.workspace, request)
    written = (file.new_path or file.path for file in result.applied)
    call.services.parse_ahead.add_files(call.workspace, written)
    return result


@tool("Undo a change", Scope.WRITE, Tier.WRITE, destructive=True)
def undo_change(call: Call, arguments: UndoArguments) -> UndoReply:
    """Take back a patch, a command's changes or an undo, by its changeId, with any `more_ids`.
    Later edits are kept. If one touches the same lines, nothing is written."""
    ids = [arguments.change_id, *arguments.more_ids]
    override = reduce(and_, (_undo_override(call, each) for each in ids))
    record = undo_changesets(call.gate, call.workspace, ids, override)
    changes = list_changed_paths(record.steps if record else ())
    return UndoReply(
        undone=arguments.change_id,
        change_id=record.id if record else None,
        changes=_fit_changes(changes),
        total_changes=len(changes),
        note=record.note if record else None,
    )


def _undo_override(call: Call, change_id: str) -> Override:
    """Lets the handoff tools' writes to protected files be undone, while that toolset is on."""
    record = call.gate.journal.find(change_id)
    is_on = Toolset.HANDOFF in call.workspace.policy.toolsets
    is_own = record and is_on and import_tools(Toolset.HANDOFF).owns_change(record)
    return Override.PROTECTION if is_own else Override.NONE


def _fit_changes(changes: list[ChangedPath]) -> list[ChangedPath]:
    spent = accumulate(replies.cost(change.path) + 30 for change in changes)
    return changes[: sum(total <= replies.CONTENT_CHARS // 4 for total in spent)]
