"""The admin API's routes for flows: listing them, showing one, and cancelling it."""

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
    def list_flows() -> dict[str, Any]:
        """Lists all flows. One workspace's damaged store does not hide the others'."""
        flows: list[dict[str, Any]] = []
        problems = []
        for workspace in services.workspaces:
            origin = {"workspaceId": workspace.id, "workspaceName": workspace.name}
            try:
                summaries = open_flow_store(services, workspace).list_flows()
                flows += (each.model_dump() | origin for each in summaries)
            except HitchError as error:
                problems.append(f"{workspace.name}: {error.message} {error.hint}")
        return {"flows": flows, "problems": problems}

    @routes.get("/{workspace_id}/{flow_id}")
    def show_flow(workspace_id: str, flow_id: str) -> dict[str, Any]:
        workspace = services.workspaces.select(workspace_id)
        flow = open_flow_store(services, workspace).find(flow_id)
        return flow.model_dump() | {"workspaceName": workspace.name}

    @routes.post("/{workspace_id}/{flow_id}/cancel")
    async def cancel(workspace_id: str, flow_id: str) -> dict[str, bool]:
        call = Call(services, OWNER_CALLER, workspace_id)
        runner = await FlowRunner.open(call, flow_id)
        if was_open := await runner.cancel(OWNER_CALLER.id):
            details = {"toolset": "flow", "action": "cancel a flow", "id": flow_id}
            services.audit.record(AuditKind.DATA, workspace=call.workspace, details=details)
        return {"wasOpen": was_open}

    return routes
