"""The owner's routes that pause all access, and open it again."""

from fastapi import APIRouter

from hitch.audit.entries import Kind
from hitch.tools.tool import Services


def router(services: Services) -> APIRouter:
    routes = APIRouter(prefix="/owner")

    def standing() -> dict[str, int | None]:
        return {"pausedSince": services.pause.since, "runningJobs": len(services.jobs.running())}

    @routes.post("/pause")
    def pause() -> dict[str, int | None]:
        # Shutting never waits for the trail. Opening does.
        if services.pause.since is None:
            services.trail.record(Kind.PAUSE)
        services.pause.begin()
        return standing()

    @routes.post("/resume")
    def resume() -> dict[str, int | None]:
        if services.pause.since is not None:
            services.trail.record_first(Kind.RESUME)
            services.pause.end()
        return standing()

    return routes
