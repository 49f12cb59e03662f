"""MERGED: write one docstring for this file.

What the owner may ask for, and the checks before a machine is stored.

The owner's routes: the only way in which an address gets here.
"""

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
from hitch.toolsets.machines.client import (
    RelayedRequest,
    RemoteToolList,
    fetch_health,
    parse_result,
)
from hitch.toolsets.machines.connections import MachineConnections, time_limit
from hitch.toolsets.machines.store import (
    MAX_MACHINES,
    Machine,
    MachineAddress,
    MachineGrant,
    MachineStore,
    parse_origin,
)

MAX_NAME_CHARS = 32
# An unsandboxed agent is more than anyone expects to come with a machine.
DEFAULT_SCOPES = tuple(scope for scope in Scope if scope is not Scope.DISPATCH)

_NAME = re.compile(rf"[a-z0-9][a-z0-9_-]{{0,{MAX_NAME_CHARS - 1}}}")
_PAIRING_CODE = re.compile(r"[A-Za-z0-9]{4}[ -]?[A-Za-z0-9]{4}")


class AddMachineBody(Value):
    """No refusal repeats any of it, since a token may have been pasted in the wrong place."""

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

    def place(self) -> MachineAddress:
        return MachineAddress(origin=parse_origin(self.url), via=self.via, authority=self.authority)

    def scopes(self) -> tuple[Scope, ...]:
        return TokenRequest(scope=self.scope).scopes() if self.scope else DEFAULT_SCOPES

    def check(self) -> None:
        """All that can be refused without spending the pairing code. It blocks."""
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
        if self.authority and not self.place().origin.startswith("https:"):
            hint = "Give an https address, or leave out --ca."
            raise HitchError(Code.INVALID_ARGUMENTS, "Plain http has no certificates.", hint)
        try:
            client.create_ssl_context(self.authority)
        except (ssl.SSLError, TypeError):
            message, hint = "The authority's certificate cannot be read.", "Give it as PEM."
            raise HitchError(Code.INVALID_ARGUMENTS, message, hint) from None


async def _connect(asked: AddMachineBody, workspace_ids: tuple[str, ...] | None) -> Machine:
    place, scopes = asked.place(), asked.scopes()
    await fetch_health(place)
    if asked.is_token:
        grant = MachineGrant(access_token=asked.secret)
    else:
        grant = await connections.pair(place, asked.own_name, asked.secret, scopes)
    return Machine(name=asked.name, place=place, grant=grant, workspaces=workspace_ids)


async def _verify_relaying(machine: Machine) -> None:
    """That its token works, and that it heeds the mark: a caller with no scope gets no tool."""
    async with time_limit(machine.name, client.REQUEST_SECONDS):
        answer = await RelayedRequest("tools/list", ()).send(machine)
    if answer.status == 401:
        raise connections.unauthorized_error(machine.name)
    if (await asyncio.to_thread(parse_result, machine.name, answer, RemoteToolList)).tools:
        message = "The machine cannot tell that a call is relayed, so it would allow too much."
        hint = "Upgrade hitch there, and let its proxy pass the header Hitch-Relayed."
        raise HitchError(Code.MACHINE_FAILED, message, hint)


class RemoveMachineBody(Value):
    name: str


def router(services: Services) -> APIRouter:
    routes, one_addition = APIRouter(prefix="/owner/machines"), asyncio.Lock()

    @routes.get("")
    async def listed() -> dict[str, Any]:
        known = await asyncio.to_thread((await MachineConnections.of(services)).store.all)
        return {"machines": [_describe(services, each) for each in known]}

    @routes.post("/add")
    async def add(asked: AddMachineBody) -> dict[str, Any]:
        machines = await MachineConnections.of(services)
        await asyncio.to_thread(asked.check)
        async with one_addition, machines.locks[asked.name]:
            return {
                "machine": _describe(services, await _add_machine(services, machines.store, asked))
            }

    @routes.post("/remove")
    async def remove(asked: RemoveMachineBody) -> dict[str, Any]:
        machines = await MachineConnections.of(services)
        async with machines.locks[asked.name]:
            machine = await asyncio.to_thread(_remove_machine, services, machines.store, asked.name)
        return {
            "removed": asked.name,
            "revoked": bool(machine and await connections.revoke_grant(machine)),
        }

    return routes


async def _add_machine(services: Services, store: MachineStore, asked: AddMachineBody) -> Machine:
    former = await asyncio.to_thread(_find_replaced, store, asked)
    workspace_ids = await asyncio.to_thread(_choose_workspaces, services, asked, former)
    machine = await _connect(asked, workspace_ids)
    try:
        await _verify_relaying(machine)
        await asyncio.to_thread(_save_machine, services, store, machine)
    except HitchError:
        # A token stays its maker's. A grant would be nobody's.
        if not asked.is_token:
            await connections.revoke_grant(machine)
        raise
    if former and former.grant.access_token != machine.grant.access_token:
        await connections.revoke_grant(former)
    return machine


def _find_replaced(store: MachineStore, asked: AddMachineBody) -> Machine | None:
    """A machine is paired anew under its name. A name does not quietly come to mean another."""
    if asked.name not in (names := store.names()):
        if len(names) >= MAX_MACHINES:
            hint = "Make room with `hitch machine remove NAME`."
            raise HitchError(Code.TOO_LARGE, f"There are {MAX_MACHINES} machines already.", hint)
        return None
    former = store.named(asked.name)
    if former.place.origin != asked.place().origin:
        hint = f"Choose another name, or run `hitch machine remove {former.name}` first."
        raise HitchError(Code.CONFLICT, f"{former.name} is {former.place.url}.", hint)
    return former


def _choose_workspaces(
    services: Services, asked: AddMachineBody, former: Machine | None
) -> tuple[str, ...] | None:
    """Returns the ids of those named, or else of all. Pairing anew changes nobody's access."""
    if former and not asked.workspaces:
        return former.workspaces
    chosen = [services.workspaces.select(each) for each in asked.workspaces]
    return tuple(sorted({each.id for each in chosen or services.workspaces}))


def _save_machine(services: Services, store: MachineStore, machine: Machine) -> None:
    terms = {"added": machine.name, "address": machine.place.url, "scopes": machine.grant.scopes}
    services.trail.record_first(
        AuditKind.MACHINE, details=terms | {"workspaces": machine.workspaces}
    )
    store.save(machine)


def _remove_machine(services: Services, store: MachineStore, name: str) -> Machine | None:
    """None for one whose record was damaged."""
    try:
        machine = store.named(name)
    except HitchError as error:
        if error.code is not Code.STATE_UNREADABLE:
            raise
        machine = None
    store.remove(name)
    services.trail.record(AuditKind.MACHINE, details={"removed": name})
    return machine


def _describe(services: Services, machine: Machine) -> dict[str, Any]:
    grant, place = machine.grant, machine.place
    names = [each.name for each in services.workspaces if each.id in (machine.workspaces or ())]
    facts = {"name": machine.name, "url": place.url, "via": place.via, "workspaces": names}
    return facts | {"clientId": grant.client_id, "scopes": grant.scopes}
