"""The owner's routes for flows: all of them, one with its steps, and cancelling it."""

from typing import Any

from fastapi import APIRouter

from hitch.audit.entries import Kind
from hitch.bridge.owner import OWNER
from hitch.errors import HitchError
from hitch.tools.tool import Call, Services
from hitch.toolsets.flow.runs import Runs, flows_of


def router(services: Services) -> APIRouter:
    routes = APIRouter(prefix="/owner/flow/flows")

    @routes.get("")
    def latest() -> dict[str, Any]:
        """One workspace's damaged store does not hide another's flows."""
        flows: list[dict[str, Any]] = []
        problems = []
        for workspace in services.workspaces:
            place = {"workspaceId": workspace.id, "workspaceName": workspace.name}
            try:
                flows += (
                    each.model_dump() | place for each in flows_of(services, workspace).latest()
                )
            except HitchError as error:
                problems.append(f"{workspace.name}: {error.message} {error.hint}")
        return {"flows": flows, "problems": problems}

    @routes.get("/{workspace_id}/{flow_id}")
    def one(workspace_id: str, flow_id: str) -> dict[str, Any]:
        workspace = services.workspaces.select(workspace_id)
        flow = flows_of(services, workspace).find(flow_id)
        return flow.model_dump() | {"workspaceName": workspace.name}

    @routes.post("/{workspace_id}/{flow_id}/cancel")
    async def cancel(workspace_id: str, flow_id: str) -> dict[str, bool]:
        call = Call(services, OWNER, workspace_id)
        runs = await Runs.open(call, flow_id)
        if was_open := await runs.cancel(flow_id, OWNER.id):
            details = {"toolset": "flow", "action": "cancel a flow", "id": flow_id}
            services.trail.record(Kind.DATA, workspace=call.workspace, details=details)
        return {"wasOpen": was_open}

    return routes
