"""The owner's routes for the audit trail: reading it, and adding what happened on the host."""

import asyncio
import json
import time
from typing import Annotated

from fastapi import APIRouter, Body, Query
from fastapi.responses import Response
from pydantic import Field

from hitch.audit.entries import Entry, now
from hitch.audit.pages import Selection
from hitch.audit.trail import Trail

MAX_EVENTS = 100
MAX_WAIT_SECONDS = 30
_LOOK_SECONDS = 0.1


class Following(Selection):
    # With `after`: how many seconds to wait for a record beyond it.
    wait: float = Field(0, ge=0, le=MAX_WAIT_SECONDS)


def router(trail: Trail) -> APIRouter:
    routes = APIRouter(prefix="/owner")

    def page(asked: Selection) -> Response:
        return Response(json.dumps(dict(trail.page(asked))), media_type="application/json")

    @routes.get("/audit")
    async def read(asked: Annotated[Following, Query()]) -> Response:
        deadline = time.monotonic() + asked.wait
        while asked.after is not None and trail.last_seq <= asked.after:
            if trail.is_ending or time.monotonic() >= deadline:
                break
            await asyncio.sleep(_LOOK_SECONDS)
        return await asyncio.to_thread(page, asked)

    @routes.post("/audit")
    def add(events: Annotated[list[Entry], Body(max_length=MAX_EVENTS)]) -> dict[str, int]:
        trail.add(map(_reported, events))
        return {"recorded": len(events)}

    return routes


def _reported(event: Entry) -> Entry:
    """The host's word for when it happened stands beside the bridge's own time."""
    return event.model_copy(update={"at": now(), "details": {"hostAt": event.at} | event.details})
