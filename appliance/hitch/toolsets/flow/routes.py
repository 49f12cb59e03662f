"""The owner's routes for flows: all of them, one with its steps, and cancelling it."""

from typing import Any

from fastapi import APIRouter

from hitch.audit.records import AuditKind
from hitch.bridge.admin.app import OWNER_CALLER
from hitch.common.errors import HitchError
from hitch.tools.framework.tool import Call, Services
from hitch.toolsets.flow.runner import FlowRunner, open_flow_store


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
                    each.model_dump() | place
                    for each in open_flow_store(services, workspace).latest()
                )
            except HitchError as error:
                problems.append(f"{workspace.name}: {error.message} {error.hint}")
        return {"flows": flows, "problems": problems}

    @routes.get("/{workspace_id}/{flow_id}")
    def one(workspace_id: str, flow_id: str) -> dict[str, Any]:
        workspace = services.workspaces.select(workspace_id)
        flow = open_flow_store(services, workspace).find(flow_id)
        return flow.model_dump() | {"workspaceName": workspace.name}

    @routes.post("/{workspace_id}/{flow_id}/cancel")
    async def cancel(workspace_id: str, flow_id: str) -> dict[str, bool]:
        call = Call(services, OWNER_CALLER, workspace_id)
        runs = await FlowRunner.open(call, flow_id)
        if was_open := await runs.cancel(flow_id, OWNER_CALLER.id):
            details = {"toolset": "flow", "action": "cancel a flow", "id": flow_id}
            services.trail.record(AuditKind.DATA, workspace=call.workspace, details=details)
        return {"wasOpen": was_open}

    return routes
