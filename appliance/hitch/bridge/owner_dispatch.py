"""The owner's routes by which the dispatcher fetches requests. Nothing ever calls the host."""

from fastapi import APIRouter, Request

from hitch import dispatching
from hitch.tools.errands import Errands


def router(errands: Errands) -> APIRouter:
    routes = APIRouter(prefix="/owner/dispatch")

    @routes.post("/next")
    async def next_(request: Request) -> dispatching.Request | None:
        return await errands.take(request.is_disconnected)

    @routes.post("/{name}/commit")
    async def commit(name: str) -> bool:
        return await errands.commit(name)

    @routes.post("/{name}/verdict")
    async def settle(name: str, verdict: dispatching.Verdict) -> None:
        errands.settle(name, verdict)

    return routes
