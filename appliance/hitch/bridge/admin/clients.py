"""Admin routes for access: pairing codes, tokens, sharing workspaces, and revoking."""

from typing import Any

from fastapi import APIRouter
from pydantic import Field

from hitch.audit.records import AuditKind
from hitch.bridge.admin.approvals import close_revoked_approvals
from hitch.bridge.oauth.active_grants import ActiveGrant
from hitch.bridge.oauth.addresses import BridgeAddresses
from hitch.bridge.oauth.authority import Authority
from hitch.bridge.oauth.owner_tokens import TokenRequest
from hitch.common.errors import Code, HitchError
from hitch.common.values import Value
from hitch.tools.framework.tool import Services
from hitch.workspace.registry import Workspace

_SEE_CLIENTS = "See `hitch clients`."


class RevokeBody(Value):
    # A client's id or a grant's. It is not in the path, since a client's id may be a URL.
    client_id: str = Field(max_length=2048)


class ShareBody(Value):
    # A grant's id, or a client's id or name.
    client: str = Field(max_length=2048)
    workspace: str = Field(min_length=1, max_length=4096)


def credential_routes(authority: Authority, addresses: BridgeAddresses) -> APIRouter:
    routes = APIRouter(prefix="/owner")

    @routes.post("/pairing")
    def pairing() -> dict[str, Any]:
        return authority.new_pairing().model_dump()

    @routes.post("/token")
    def token(request: TokenRequest) -> dict[str, Any]:
        return authority.mint(request, addresses).model_dump()

    return routes


def client_routes(services: Services, authority: Authority) -> APIRouter:
    routes, audit = APIRouter(prefix="/owner"), services.audit

    def describe(grant: ActiveGrant) -> dict[str, Any]:
        covered = (each for each in services.workspaces if grant.covers(each.id))
        return grant.model_dump(exclude={"workspace_ids"}) | {
            "coversAll": grant.workspace_ids is None,
            "workspaces": [{"workspaceId": w.id, "workspaceName": w.name} for w in covered],
        }

    @routes.get("/clients")
    def clients() -> dict[str, Any]:
        grants = [describe(each) for each in authority.active_grants()]
        return {"clients": authority.paired(), "grants": grants}

    @routes.post("/clients/grant")
    def share(body: ShareBody) -> dict[str, Any]:
        workspace = services.workspaces.select(body.workspace)
        grant, *others = _find_grants(authority, body.client)
        if others and not grant.is_cli_token:
            # The grants may belong to different people's accounts.
            message = f"{body.client} has {len(others) + 1} grants."
            ids = ", ".join(each.grant_id for each in (grant, *others))
            raise HitchError(Code.INVALID_ARGUMENTS, message, f"Name one: {ids}. {_SEE_CLIENTS}")
        if not grant.covers(workspace.id):
            audit.record_first(AuditKind.GRANT, workspace=workspace, details=_audit_details(grant))
            authority.share(grant.grant_id, workspace.id)
        return _describe_change([grant], workspace)

    @routes.post("/clients/deny")
    def withdraw(body: ShareBody) -> dict[str, Any]:
        workspace = services.workspaces.select(body.workspace)
        grants = _find_grants(authority, body.client)
        if any(grant.is_cli_token for grant in grants):
            message = "A token from `hitch token` or `hitch mcp` covers every workspace."
            raise HitchError(Code.INVALID_ARGUMENTS, message, "`hitch clients revoke` ends it.")
        for grant in grants:
            authority.withdraw(grant.grant_id, workspace.id)
            audit.record(AuditKind.REVOCATION, workspace=workspace, details=_audit_details(grant))
        _stop_work(services, authority, grants, workspace.id)
        return _describe_change(grants, workspace)

    @routes.post("/clients/revoke")
    def revoke(body: RevokeBody) -> dict[str, str]:
        grants = _with_id(authority.active_grants(), body.client_id)
        if grant := next((each for each in grants if each.grant_id == body.client_id), None):
            authority.revoke_grant(grant.grant_id)
            name, details = grant.client_name, _audit_details(grant)
        else:
            client = authority.revoke_client(body.client_id)
            name, details = client.name, {"client": client.name, "id": client.id}
        audit.record(AuditKind.REVOCATION, details=details)
        _stop_work(services, authority, grants)
        return {"revoked": body.client_id, "name": name}

    @routes.post("/revoke")
    def revoke_all() -> dict[str, Any]:
        grants = authority.active_grants()
        authority.revoke_all()
        _stop_work(services, authority, grants)
        return {}

    return routes


def _stop_work(
    services: Services,
    authority: Authority,
    grants: list[ActiveGrant],
    workspace_id: str | None = None,
) -> None:
    """Stops the grants' jobs and closes their approvals, in one workspace or in all.

    Flows, Python sessions and previews notice by themselves, through `Call.is_still_granted`.
    """
    for grant in grants:
        services.commands.stop_jobs_of(grant.grant_id, workspace_id)
    close_revoked_approvals(services, authority)


def _find_grants(authority: Authority, name: str) -> list[ActiveGrant]:
    """Returns the active grants with that id, or else that name, which a client picks itself."""
    live = authority.active_grants()
    found = _with_id(live, name) or [
        each for each in live if each.client_name.casefold() == name.casefold()
    ]
    if not found:
        message = f"No connected client has the id or name {name!r}."
        raise HitchError(Code.NOT_FOUND, message, _SEE_CLIENTS)
    return found


def _with_id(grants: list[ActiveGrant], given: str) -> list[ActiveGrant]:
    return [each for each in grants if given in (each.grant_id, each.client_id)]


def _audit_details(grant: ActiveGrant) -> dict[str, str]:
    return {"client": grant.client_name, "id": grant.client_id, "grantId": grant.grant_id}


def _describe_change(grants: list[ActiveGrant], workspace: Workspace) -> dict[str, Any]:
    return {
        "grants": [
            each.model_dump(include={"grant_id", "client_id", "client_name"}) for each in grants
        ],
        "workspaceId": workspace.id,
        "workspaceName": workspace.name,
    }
