"""MERGED: write one docstring for this file.

The owner's routes for what was written: the list, one diff, undo and export.

The owner's routes for the audit trail: reading it, and adding what happened on the host.
"""

import asyncio
import json
import time
from typing import Annotated, Any

from fastapi import APIRouter, Body, Query
from fastapi.responses import Response
from pydantic import Field

from hitch.audit.log import AuditLog
from hitch.audit.records import AuditRecord, now_ms
from hitch.audit.store import AuditQuery
from hitch.common.values import Value
from hitch.gate.history import ChangeHistory, describe_write
from hitch.gate.journal import KEPT_CHANGESETS
from hitch.tools.framework.tool import Services
from hitch.views.build_output import export_build_output


class UndoBody(Value):
    workspace: str | None = None
    change_id: str | None = None
    # Without `change_id`: the time, in seconds, of the last change in the host's own journal.
    newer_than: float = 0


class ExportBody(Value):
    workspace: str
    path: str


def change_routes(services: Services) -> APIRouter:
    routes, gate = APIRouter(prefix="/owner"), services.gate
    service = ChangeHistory(gate, services.workspaces)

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
    def undo(asked: UndoBody) -> Response:
        if asked.change_id is None:
            return escaped_json(service.undo_last(ids(asked.workspace), asked.newer_than))
        return escaped_json(service.undo(asked.change_id))

    @routes.post("/export")
    def export_output(asked: ExportBody) -> Response:
        workspace = services.workspaces.select(asked.workspace)
        source = workspace.resolve(asked.path, follow=False)
        return escaped_json(describe_write(export_build_output(gate, workspace, source)))

    return routes


def escaped_json(data: dict[str, Any]) -> Response:
    # Escaped, since a file name need not be UTF-8.
    return Response(json.dumps(data), media_type="application/json")


MAX_EVENTS = 100
MAX_WAIT_SECONDS = 30
_POLL_SECONDS = 0.1


class FollowQuery(AuditQuery):
    # With `after`: how many seconds to wait for a record beyond it.
    wait: float = Field(0, ge=0, le=MAX_WAIT_SECONDS)


def audit_routes(trail: AuditLog) -> APIRouter:
    routes = APIRouter(prefix="/owner")

    def page(asked: AuditQuery) -> Response:
        return Response(json.dumps(dict(trail.page(asked))), media_type="application/json")

    @routes.get("/audit")
    async def read(asked: Annotated[FollowQuery, Query()]) -> Response:
        deadline = time.monotonic() + asked.wait
        while asked.after is not None and trail.last_seq <= asked.after:
            if trail.is_ending or time.monotonic() >= deadline:
                break
            await asyncio.sleep(_POLL_SECONDS)
        return await asyncio.to_thread(page, asked)

    @routes.post("/audit")
    def add(events: Annotated[list[AuditRecord], Body(max_length=MAX_EVENTS)]) -> dict[str, int]:
        trail.add(map(_stamp_host_event, events))
        return {"recorded": len(events)}

    return routes


def _stamp_host_event(event: AuditRecord) -> AuditRecord:
    """The host's word for when it happened stands beside the bridge's own time."""
    return event.model_copy(
        update={"at": now_ms(), "details": {"hostAt": event.at} | event.details}
    )
