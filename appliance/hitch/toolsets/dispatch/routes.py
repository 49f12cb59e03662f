"""The admin API's routes that the dispatcher polls. The bridge never calls the host."""

from fastapi import APIRouter, Request

from hitch.tools.framework.tool import Services
from hitch.toolsets.dispatch import messages
from hitch.toolsets.dispatch.launch_queue import LaunchQueue


def router(services: Services) -> APIRouter:
    queue = services.toolset_state.shared(LaunchQueue)
    services.on_shutdown.append(queue.close)
    routes = APIRouter(prefix="/owner/dispatch")

    @routes.post("/next")
    async def next_(request: Request) -> messages.DispatchRequest | None:
        return await queue.take(request.is_disconnected)

    @routes.post("/{name}/commit")
    async def commit(name: str) -> bool:
        return await queue.commit(name)

    @routes.post("/{name}/verdict")
    async def resolve(name: str, verdict: messages.DispatchVerdict) -> None:
        queue.resolve(name, verdict)

    return routes
