"""Calling a machine with a token that is still good."""

import asyncio
import time
from collections import defaultdict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Self, TypeVar

from pydantic import BaseModel

from hitch.errors import Code, HitchError
from hitch.policy.schema import Toolset
from hitch.tools.tool import Services
from hitch.toolsets.machines import pairing
from hitch.toolsets.machines.speaking import Request, result_of
from hitch.toolsets.machines.store import Machine, Store

MAX_AT_ONCE = 8
EARLY_SECONDS = 60

_Result = TypeVar("_Result", bound=BaseModel)


class Machines:
    def __init__(self, folder: Path) -> None:
        self.store = Store(folder)
        # Held, by a machine's name, while its grant is replaced or ended.
        self.locks: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._under_way = 0

    @classmethod
    async def of(cls, services: Services) -> Self:
        return await asyncio.to_thread(services.parts.of, Toolset.MACHINES, None, cls)

    async def named(self, untrusted_name: str) -> Machine:
        return await asyncio.to_thread(self.store.named, untrusted_name)

    async def ask(
        self, machine: Machine, request: Request, shape: type[_Result], seconds: float
    ) -> _Result:
        async with self._turn(), in_time(machine.name, seconds):
            expires_at = machine.grant.expires_at
            if expires_at and expires_at - EARLY_SECONDS < time.time():
                machine = await self._renewed(machine)
            answer = await request.send(machine)
            # Nothing has run there, so this is the one case in which a request is repeated.
            if answer.status == 401:
                answer = await request.send(await self._renewed(machine))
            if answer.status == 401:
                raise pairing.lapsed(machine.name)
            return await asyncio.to_thread(result_of, machine.name, answer, shape)

    async def _renewed(self, stale: Machine) -> Machine:
        # It outlives a call that gives up: a spent refresh token, used later, ends the grant.
        return await asyncio.shield(self._renew(stale))

    async def _renew(self, stale: Machine) -> Machine:
        async with self.locks[stale.name]:
            machine = await self.named(stale.name)
            # Otherwise another call has done it meanwhile.
            if machine.grant == stale.grant:
                machine = machine.model_copy(update={"grant": await pairing.refresh(machine)})
                await asyncio.to_thread(self.store.save, machine)
            return machine

    @asynccontextmanager
    async def _turn(self) -> AsyncIterator[None]:
        if self._under_way >= MAX_AT_ONCE:
            message = f"{MAX_AT_ONCE} calls to other machines are under way."
            raise HitchError(Code.BUSY, message, "Try again when one has ended.")
        self._under_way += 1
        try:
            yield
        finally:
            self._under_way -= 1


@asynccontextmanager
async def in_time(name: str, seconds: float) -> AsyncIterator[None]:
    try:
        async with asyncio.timeout(seconds):
            yield
    except TimeoutError:
        message = f"{name} did not answer within {seconds:g} s."
        hint = "A call may still take effect there. Look before you repeat it."
        raise HitchError(Code.MACHINE_UNREACHABLE, message, hint) from None
