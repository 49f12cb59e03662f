"""The owner's routes for the console: a ticket for it, and what its frame shows."""

from typing import Any

from fastapi import APIRouter

from hitch.audit.entries import Kind
from hitch.bridge.console.access import TICKET_SECONDS, Sessions
from hitch.tools.tool import Services


def router(services: Services, sessions: Sessions) -> APIRouter:
    routes = APIRouter(prefix="/owner")

    @routes.post("/console")
    async def ticket() -> dict[str, Any]:
        services.trail.record(Kind.TOKEN, details={"subject": "console"})
        return {"ticket": sessions.ticket(), "seconds": TICKET_SECONDS}

    @routes.get("/pulse")
    def pulse() -> dict[str, Any]:
        """Asked every second, so unlike the status it looks at no workspace."""
        return {
            "pausedSince": services.pause.since,
            "runningJobs": len(services.jobs.running()),
            "waitingApprovals": len(services.approvals.latest()),
            "localUrl": services.settings.local_url,
            "kinds": list(Kind),
            "toolsets": services.settings.policy.toolsets,
        }

    return routes
