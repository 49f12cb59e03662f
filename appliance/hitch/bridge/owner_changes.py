"""The owner's routes for what was written: the list, one diff, undo and export."""

import json
from typing import Annotated, Any

from fastapi import APIRouter, Query
from fastapi.responses import Response

from hitch.sandbox.views.export import export
from hitch.tools.tool import Services
from hitch.values import Value
from hitch.workspace.changes.journal import KEPT_CHANGESETS
from hitch.workspace.changes.service import ChangeService, describe_write


class Undo(Value):
    workspace: str | None = None
    change_id: str | None = None
    # Without `change_id`: the time, in seconds, of the last change in the host's own journal.
    newer_than: float = 0


class Export(Value):
    workspace: str
    path: str


def router(services: Services) -> APIRouter:
    routes, gate = APIRouter(prefix="/owner"), services.gate
    service = ChangeService(gate, services.workspaces)

    def ids(selector: str | None) -> set[str]:
        every = services.workspaces
        return {each.id for each in ([every.select(selector)] if selector else every)}

    @routes.get("/changes")
    def changes(
        workspace: str | None = None, limit: Annotated[int, Query(ge=1, le=KEPT_CHANGESETS)] = 20
    ) -> Response:
        return escaped_json({"changesets": service.latest(ids(workspace), limit)})

    @routes.get("/changes/interrupted")
    def interrupted() -> Response:
        return escaped_json({"interrupted": gate.interrupted()})

    @routes.get("/change")
    def change(change_id: str) -> Response:
        return escaped_json(service.show(change_id))

    @routes.post("/undo")
    def undo(asked: Undo) -> Response:
        if asked.change_id is None:
            return escaped_json(service.undo_last(ids(asked.workspace), asked.newer_than))
        return escaped_json(service.undo(asked.change_id))

    @routes.post("/export")
    def export_output(asked: Export) -> Response:
        workspace = services.workspaces.select(asked.workspace)
        source = workspace.resolve(asked.path, follow=False)
        return escaped_json(describe_write(export(gate, workspace, source)))

    return routes


def escaped_json(data: dict[str, Any]) -> Response:
    # Escaped, since a file name need not be UTF-8.
    return Response(json.dumps(data), media_type="application/json")
