"""The owner's view of one journal: listing changes, showing one, and undoing one."""

from collections.abc import Collection, Iterable
from itertools import islice
from typing import Any

from hitch.errors import Code, HitchError
from hitch.workspace.changes.changeset import Waiver
from hitch.workspace.changes.gate import Gate
from hitch.workspace.changes.history import changed, diff_lines
from hitch.workspace.changes.journal import Record
from hitch.workspace.changes.undo import last_undoable, undo, unknown
from hitch.workspace.registry import Workspace

LISTED_PATHS = 1000


class ChangeService:
    """Answers in the JSON of the admin API. `selected` holds the ids of workspaces."""

    def __init__(self, gate: Gate, workspaces: Iterable[Workspace]) -> None:
        self._gate, self._journal = gate, gate.journal
        self._workspaces = {workspace.id: workspace for workspace in workspaces}

    def latest(self, selected: Collection[str], limit: int) -> list[dict[str, Any]]:
        records, undone = islice(self._journal.latest(selected), limit), self._journal.undone()
        return [self._describe(record, undone) for record in records]

    def show(self, change_id: str) -> dict[str, Any]:
        with self._gate.exclusive():
            record = self._find(change_id)
            lines = diff_lines(self._journal.contents(record.id), record.steps)
        return self._describe(record, self._journal.undone()) | {"diff": lines}

    def undo(self, change_id: str) -> dict[str, Any]:
        with self._gate.exclusive():
            record = self._find(change_id)
            is_repeat = record.id in self._journal.undone()
            done = undo(self._gate, self._workspaces[record.workspace], record.id, Waiver.ALL)
        facts = {"undone": record.id, "summary": record.summary, "alreadyUndone": is_repeat}
        return facts | describe_write(done)

    def undo_last(self, selected: Collection[str], newer_than: float = 0) -> dict[str, Any]:
        """Undoes the last change that still stands, if it was made after `newer_than`."""
        with self._gate.exclusive():
            record, skipped = last_undoable(self._journal, selected)
            if record is None or record.created_at <= newer_than:
                message = "There is no change to undo."
                raise HitchError(Code.NOT_FOUND, message, "See `hitch changes`.")
            return self.undo(record.id) | {"skipped": skipped}

    def _find(self, change_id: str) -> Record:
        record = self._journal.find(change_id)
        if record is None or record.workspace not in self._workspaces:
            hint = "See `hitch changes`. Only it lists handoff results, images and exports."
            raise HitchError(Code.NOT_FOUND, unknown(change_id).message, hint)
        return record

    def _describe(self, record: Record, undone: dict[str, str]) -> dict[str, Any]:
        return describe_write(record) | {
            "workspaceId": record.workspace,
            "workspaceName": self._workspaces[record.workspace].name,
            "summary": record.summary,
            "createdAt": round(record.created_at * 1000),
            "undoes": record.undoes,
            "undoneBy": undone.get(record.id),
            "bookkeeping": record.is_bookkeeping,
            "expired": record.is_expired,
        }


def describe_write(record: Record | None) -> dict[str, Any]:
    changes = changed(record.steps if record else ())
    return {
        "changeId": record.id if record else None,
        "changes": [change.model_dump() for change in changes[:LISTED_PATHS]],
        "totalChanges": len(changes),
    } | ({"note": record.note} if record and record.note else {})
