"""The owner's routes: the only way in which an address gets here."""

import asyncio
from typing import Any

from fastapi import APIRouter

from hitch.audit.entries import Kind
from hitch.errors import Code, HitchError
from hitch.tools.tool import Services
from hitch.toolsets.machines import adding, pairing
from hitch.toolsets.machines.adding import Addition
from hitch.toolsets.machines.machines import Machines
from hitch.toolsets.machines.store import MAX_MACHINES, Machine, Store
from hitch.values import Value


class Removal(Value):
    name: str


def router(services: Services) -> APIRouter:
    routes, one_addition = APIRouter(prefix="/owner/machines"), asyncio.Lock()

    @routes.get("")
    async def listed() -> dict[str, Any]:
        known = await asyncio.to_thread((await Machines.of(services)).store.all)
        return {"machines": [_described(services, each) for each in known]}

    @routes.post("/add")
    async def add(asked: Addition) -> dict[str, Any]:
        machines = await Machines.of(services)
        await asyncio.to_thread(asked.check)
        async with one_addition, machines.locks[asked.name]:
            return {"machine": _described(services, await _add(services, machines.store, asked))}

    @routes.post("/remove")
    async def remove(asked: Removal) -> dict[str, Any]:
        machines = await Machines.of(services)
        async with machines.locks[asked.name]:
            machine = await asyncio.to_thread(_forget, services, machines.store, asked.name)
        return {"removed": asked.name, "revoked": bool(machine and await pairing.revoke(machine))}

    return routes


async def _add(services: Services, store: Store, asked: Addition) -> Machine:
    former = await asyncio.to_thread(_replaced, store, asked)
    workspace_ids = await asyncio.to_thread(_choose_workspaces, services, asked, former)
    machine = await adding.connected(asked, workspace_ids)
    try:
        await adding.prove(machine)
        await asyncio.to_thread(_keep, services, store, machine)
    except HitchError:
        # A token stays its maker's. A grant would be nobody's.
        if not asked.is_token:
            await pairing.revoke(machine)
        raise
    if former and former.grant.access_token != machine.grant.access_token:
        await pairing.revoke(former)
    return machine


def _replaced(store: Store, asked: Addition) -> Machine | None:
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
    services: Services, asked: Addition, former: Machine | None
) -> tuple[str, ...] | None:
    """Returns the ids of those named, or else of all. Pairing anew changes nobody's access."""
    if former and not asked.workspaces:
        return former.workspaces
    chosen = [services.workspaces.select(each) for each in asked.workspaces]
    return tuple(sorted({each.id for each in chosen or services.workspaces}))


def _keep(services: Services, store: Store, machine: Machine) -> None:
    terms = {"added": machine.name, "address": machine.place.url, "scopes": machine.grant.scopes}
    services.trail.record_first(Kind.MACHINE, details=terms | {"workspaces": machine.workspaces})
    store.save(machine)


def _forget(services: Services, store: Store, name: str) -> Machine | None:
    """None for one whose record was damaged."""
    try:
        machine = store.named(name)
    except HitchError as error:
        if error.code is not Code.STATE_UNREADABLE:
            raise
        machine = None
    store.remove(name)
    services.trail.record(Kind.MACHINE, details={"removed": name})
    return machine


def _described(services: Services, machine: Machine) -> dict[str, Any]:
    grant, place = machine.grant, machine.place
    names = [each.name for each in services.workspaces if each.id in (machine.workspaces or ())]
    facts = {"name": machine.name, "url": place.url, "via": place.via, "workspaces": names}
    return facts | {"clientId": grant.client_id, "scopes": grant.scopes}
