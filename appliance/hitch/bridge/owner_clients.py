"""The owner's routes for the clients that were paired: the list, and revoking one."""

from typing import Any

from fastapi import APIRouter
from pydantic import Field

from hitch.audit.entries import Kind
from hitch.auth.authority import Authority
from hitch.tools.tool import Services
from hitch.values import Value


class Revocation(Value):
    # In the body, since an id may be a URL.
    client_id: str = Field(max_length=2048)


def router(services: Services, authority: Authority) -> APIRouter:
    routes = APIRouter(prefix="/owner/clients")

    @routes.get("")
    def clients() -> dict[str, Any]:
        return {"clients": authority.paired()}

    @routes.post("/revoke")
    def revoke(asked: Revocation) -> dict[str, str]:
        client = authority.revoke_client(asked.client_id)
        services.trail.record(Kind.REVOCATION, details={"client": client.name, "id": client.id})
        services.approvals.lapse(authority.connected)
        return {"revoked": client.id, "name": client.name}

    return routes
