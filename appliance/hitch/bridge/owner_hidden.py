"""The admin routes about hidden files."""

from typing import Any

from fastapi import APIRouter

from hitch.workspace.hidden import summarize_hidden
from hitch.workspace.registry import Workspaces


def router(workspaces: Workspaces) -> APIRouter:
    routes = APIRouter(prefix="/owner")

    @routes.get("/hidden")
    def hidden() -> dict[str, Any]:
        return {"workspaces": [summarize_hidden(each).model_dump() for each in workspaces]}

    @routes.get("/write-history")
    def write_history() -> dict[str, Any]:
        return workspaces.history.take_snapshot().model_dump()

    return routes
