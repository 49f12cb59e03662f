"""The owner's routes for what was written: the list, one diff, undo and export."""

import json
from itertools import islice
from typing import Annotated, Any

from fastapi import APIRouter, Query
from fastapi.responses import Response

from hitch.sandbox.views.export import export
from hitch.tools.tool import Services
from hitch.values import Value
from hitch.workspace.changes.changeset import Waiver
from hitch.workspace.changes.history import changed, diff_lines
from hitch.workspace.changes.journal import KEPT_CHANGESETS, Record
from hitch.workspace.changes.undo import last_standing, undo, unknown

LISTED_PATHS = 1000


class Undo(Value):
    workspace: str | None = None
    change_id: str | None = None


class Export(Value):
    workspace: str
    path: str


def router(services: Services) -> APIRouter:
    routes, gate, journal = APIRouter(prefix="/owner"), services.gate, services.gate.journal

    def ids(selector: str | None) -> set[str]:
        every = services.workspaces
        return {each.id for each in ([every.select(selector)] if selector else every)}

    def found(change_id: str) -> Record:
        record = journal.find(change_id)
        if record is None or record.workspace not in ids(None):
            raise unknown(change_id)
        return record

    def described(record: Record, undone: dict[str, str]) -> dict[str, Any]:
        changes = changed(record.steps)
        return {
            "changeId": record.id,
            "workspaceId": record.workspace,
            "workspaceName": services.workspaces.select(record.workspace).name,
            "summary": record.summary,
            "createdAt": round(record.created_at * 1000),
            "undoes": record.undoes,
            "undoneBy": undone.get(record.id),
            "changes": [change.model_dump() for change in changes[:LISTED_PATHS]],
            "totalChanges": len(changes),
        }

    @routes.get("/changes")
    def changes(
        workspace: str | None = None, limit: Annotated[int, Query(ge=1, le=KEPT_CHANGESETS)] = 20
    ) -> Response:
        records, undone = islice(journal.latest(ids(workspace)), limit), journal.undone()
        return escaped_json({"changesets": [described(record, undone) for record in records]})

    @routes.get("/change")
    def change(change_id: str) -> Response:
        with gate.exclusive():
            record = found(change_id)
            lines = diff_lines(journal.contents(record.id), record.steps)
        return escaped_json(described(record, journal.undone()) | {"diff": lines})

    @routes.post("/undo")
    def take_back(asked: Undo) -> Response:
        with gate.exclusive():
            if asked.change_id is None:
                record = last_standing(journal, ids(asked.workspace))
            else:
                record = found(asked.change_id)
            is_repeat = record.id in journal.undone()
            done = undo(gate, services.workspaces.select(record.workspace), record.id, Waiver.ALL)
        facts = {"undone": record.id, "summary": record.summary, "alreadyUndone": is_repeat}
        return escaped_json(facts | _written(done))

    @routes.post("/export")
    def export_output(asked: Export) -> Response:
        workspace = services.workspaces.select(asked.workspace)
        return escaped_json(
            _written(export(gate, workspace, workspace.resolve(asked.path, follow=False)))
        )

    return routes


def _written(record: Record | None) -> dict[str, Any]:
    changes = changed(record.steps if record else ())
    return {
        "changeId": record.id if record else None,
        "changes": [change.model_dump() for change in changes[:LISTED_PATHS]],
        "totalChanges": len(changes),
    }


def escaped_json(data: dict[str, Any]) -> Response:
    # Escaped, since a file name need not be UTF-8.
    return Response(json.dumps(data), media_type="application/json")
