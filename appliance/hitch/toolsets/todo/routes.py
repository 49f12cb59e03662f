"""The owner's routes for todos: the list, and clearing what is finished."""

from typing import Any

from fastapi import APIRouter

from hitch.audit.entries import Kind
from hitch.tools.tool import Services
from hitch.toolsets.todo.store import Choice, todos_of
from hitch.toolsets.todo.todo import Status

LISTED = 200


def router(services: Services) -> APIRouter:
    routes = APIRouter(prefix="/owner/todo")

    @routes.get("")
    def listed(workspace: str = "", status: Status | None = None, query: str = "") -> Any:
        everywhere = [{"id": each.id, "name": each.name} for each in services.workspaces]
        chosen = services.workspaces.select(workspace or next((w["id"] for w in everywhere), ""))
        todos, total = todos_of(services, chosen).chosen(Choice(status, query), LISTED)
        return {"workspaces": everywhere, "workspace": chosen.id, "todos": todos, "total": total}

    @routes.post("/clear")
    def clear(workspace: str) -> dict[str, int]:
        chosen = services.workspaces.select(workspace)
        details = {"toolset": "todo", "action": "clear finished todos"}
        services.trail.record_first(Kind.DATA, workspace=chosen, details=details)
        return {"cleared": todos_of(services, chosen).clear_finished()}

    return routes
