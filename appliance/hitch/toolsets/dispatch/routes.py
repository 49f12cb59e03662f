"""The owner's routes by which the dispatcher fetches requests. Nothing ever calls the host."""

from fastapi import APIRouter, Request

from hitch.tools.framework.tool import Services
from hitch.toolsets.dispatch import messages
from hitch.toolsets.dispatch.launch_queue import LaunchQueue


def router(services: Services) -> APIRouter:
    queue = services.parts.shared(LaunchQueue)
    services.on_shutdown.append(queue.close)
    routes = APIRouter(prefix="/owner/dispatch")

    @routes.post("/next")
    async def next_(request: Request) -> messages.DispatchRequest | None:
        return await queue.take(request.is_disconnected)

    @routes.post("/{name}/commit")
    async def commit(name: str) -> bool:
        return await queue.commit(name)

    @routes.post("/{name}/verdict")
    async def settle(name: str, verdict: messages.DispatchVerdict) -> None:
        queue.settle(name, verdict)

    return routes
