"""The admin API's routes for machines. Only through these can an address be added."""

import asyncio
import re
import ssl
from typing import Any

from fastapi import APIRouter
from pydantic import Field

from hitch.audit.records import TOKEN_PATTERN, AuditKind
from hitch.bridge.oauth.owner_tokens import TokenRequest
from hitch.common.callers import Scope
from hitch.common.errors import Code, HitchError
from hitch.common.values import Value
from hitch.tools.framework.tool import Services
from hitch.toolsets.machines import client, connections
from hitch.toolsets.machines.client import RelayedRequest, RemoteToolList
from hitch.toolsets.machines.connections import MachineConnections
from hitch.toolsets.machines.store import (
    MAX_MACHINES,
    Machine,
    MachineAddress,
    MachineGrant,
    MachineStore,
    parse_origin,
)

MAX_NAME_CHARS = 32
# Nobody expects that adding a machine also allows starting an unsandboxed agent there.
DEFAULT_SCOPES = tuple(scope for scope in Scope if scope is not Scope.DISPATCH)

_NAME = re.compile(rf"[a-z0-9][a-z0-9_-]{{0,{MAX_NAME_CHARS - 1}}}")
_PAIRING_CODE = re.compile(r"[A-Za-z0-9]{4}[ -]?[A-Za-z0-9]{4}")


class AddMachineBody(Value):
    """No error quotes any of this, since a token may have been pasted in the wrong field."""

    name: str
    url: str
    # A pairing code, or a token of `hitch token`.
    secret: str = Field(repr=False)
    scope: tuple[str, ...] = ()
    # Names, ids or paths.
    workspaces: tuple[str, ...] = ()
    via: str | None = None
    authority: str | None = None
    # What the other owner sees in `hitch clients`.
    own_name: str = "hitch"

    @property
    def is_token(self) -> bool:
        return TOKEN_PATTERN.fullmatch(self.secret) is not None

    def address(self) -> MachineAddress:
        return MachineAddress(origin=parse_origin(self.url), via=self.via, authority=self.authority)

    def scopes(self) -> tuple[Scope, ...]:
        return TokenRequest(scope=self.scope).scopes() if self.scope else DEFAULT_SCOPES

    def check(self) -> None:
        """Makes every check that is possible without spending the pairing code. Blocks."""
        if not _NAME.fullmatch(self.name):
            hint = f"Use up to {MAX_NAME_CHARS} lower-case letters, digits, - and _."
            raise HitchError(Code.INVALID_ARGUMENTS, "A machine cannot have that name.", hint)
        if not (self.is_token or _PAIRING_CODE.fullmatch(self.secret)):
            hint = "Give only the XXXX-XXXX of `hitch pair`, or the output of `hitch token`."
            message = "That is neither a pairing code nor a token."
            raise HitchError(Code.INVALID_ARGUMENTS, message, hint)
        if self.is_token and self.scope:
            hint = "Give --scope to `hitch token` instead."
            raise HitchError(Code.INVALID_ARGUMENTS, "A token has its scopes already.", hint)
        if self.authority and not self.address().origin.startswith("https:"):
            hint = "Give an https address, or leave out --ca."
            raise HitchError(Code.INVALID_ARGUMENTS, "Plain http has no certificates.", hint)
        try:
            client.create_ssl_context(self.authority)
        except (ssl.SSLError, TypeError):
            message, hint = "The authority's certificate cannot be read.", "Give it as PEM."
            raise HitchError(Code.INVALID_ARGUMENTS, message, hint) from None


class RemoveMachineBody(Value):
    name: str


def router(services: Services) -> APIRouter:
    routes, add_lock = APIRouter(prefix="/owner/machines"), asyncio.Lock()

    @routes.get("")
    async def list_machines() -> dict[str, Any]:
        known = await asyncio.to_thread((await MachineConnections.open(services)).store.all)
        return {"machines": [_describe(services, each) for each in known]}

    @routes.post("/add")
    async def add(body: AddMachineBody) -> dict[str, Any]:
        machines = await MachineConnections.open(services)
        await asyncio.to_thread(body.check)
        async with add_lock, machines.locks[body.name]:
            machine = await _add_machine(services, machines.store, body)
            return {"machine": _describe(services, machine)}

    @routes.post("/remove")
    async def remove(body: RemoveMachineBody) -> dict[str, Any]:
        machines = await MachineConnections.open(services)
        async with machines.locks[body.name]:
            machine = await asyncio.to_thread(_remove_machine, services, machines.store, body.name)
        is_revoked = bool(machine and await connections.revoke_grant(machine))
        return {"removed": body.name, "revoked": is_revoked}

    return routes


async def _add_machine(services: Services, store: MachineStore, body: AddMachineBody) -> Machine:
    former = await asyncio.to_thread(_find_replaced, store, body)
    workspace_ids = await asyncio.to_thread(_choose_workspaces, services, body, former)
    machine = await _connect(body, workspace_ids)
    try:
        await _verify_relaying(machine)
        await asyncio.to_thread(_save_machine, services, store, machine)
    except HitchError:
        # Revoke a grant made by this call, which nobody could use. A given token is not ours.
        if not body.is_token:
            await connections.revoke_grant(machine)
        raise
    if former and former.grant.access_token != machine.grant.access_token:
        await connections.revoke_grant(former)
    return machine


def _find_replaced(store: MachineStore, body: AddMachineBody) -> Machine | None:
    """Returns the machine that is being paired again. A name cannot move to another address."""
    if body.name not in (names := store.names()):
        if len(names) >= MAX_MACHINES:
            hint = "Make room with `hitch machine remove NAME`."
            raise HitchError(Code.TOO_LARGE, f"There are {MAX_MACHINES} machines already.", hint)
        return None
    former = store.find(body.name)
    if former.place.origin != body.address().origin:
        hint = f"Choose another name, or run `hitch machine remove {former.name}` first."
        raise HitchError(Code.CONFLICT, f"{former.name} is {former.place.url}.", hint)
    return former


def _choose_workspaces(
    services: Services, body: AddMachineBody, former: Machine | None
) -> tuple[str, ...] | None:
    """Returns the ids of the named workspaces, or of all. Pairing again keeps the old ones."""
    if former and not body.workspaces:
        return former.workspaces
    chosen = [services.workspaces.select(each) for each in body.workspaces]
    return tuple(sorted({each.id for each in chosen or services.workspaces}))


async def _connect(body: AddMachineBody, workspace_ids: tuple[str, ...] | None) -> Machine:
    address, scopes = body.address(), body.scopes()
    await client.fetch_health(address)
    if body.is_token:
        grant = MachineGrant(access_token=body.secret)
    else:
        grant = await connections.pair(address, body.own_name, body.secret, scopes)
    return Machine(name=body.name, place=address, grant=grant, workspaces=workspace_ids)


async def _verify_relaying(machine: Machine) -> None:
    """Checks the token, and that the machine obeys the relay header: no scopes, no tools."""
    async with connections.time_limit(machine.name, client.REQUEST_SECONDS):
        response = await RelayedRequest("tools/list", ()).send(machine)
    if response.status == 401:
        raise connections.unauthorized_error(machine.name)
    if (await asyncio.to_thread(client.parse_result, machine.name, response, RemoteToolList)).tools:
        message = "The machine cannot tell that a call is relayed, so it would allow too much."
        hint = "Upgrade hitch there, and let its proxy pass the header Hitch-Relayed."
        raise HitchError(Code.MACHINE_FAILED, message, hint)


def _save_machine(services: Services, store: MachineStore, machine: Machine) -> None:
    details = {"added": machine.name, "address": machine.place.url, "scopes": machine.grant.scopes}
    services.audit.record_first(
        AuditKind.MACHINE, details=details | {"workspaces": machine.workspaces}
    )
    store.save(machine)


def _remove_machine(services: Services, store: MachineStore, name: str) -> Machine | None:
    """Removes a machine and returns it, or None if its record was damaged."""
    try:
        machine = store.find(name)
    except HitchError as error:
        if error.code is not Code.STATE_UNREADABLE:
            raise
        machine = None
    store.remove(name)
    services.audit.record(AuditKind.MACHINE, details={"removed": name})
    return machine


def _describe(services: Services, machine: Machine) -> dict[str, Any]:
    grant, address = machine.grant, machine.place
    names = [each.name for each in services.workspaces if each.id in (machine.workspaces or ())]
    facts = {"name": machine.name, "url": address.url, "via": address.via, "workspaces": names}
    return facts | {"clientId": grant.client_id, "scopes": grant.scopes}
