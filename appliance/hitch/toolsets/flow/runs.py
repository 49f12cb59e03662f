"""The flows that this bridge is running. Each outlives the call that began it."""

import asyncio
import logging
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from hitch.audit import redaction
from hitch.errors import Code, HitchError
from hitch.policy.schema import Toolset
from hitch.tools.tool import Call, Services
from hitch.toolsets.flow.flow import State, Status
from hitch.toolsets.flow.run import Run
from hitch.toolsets.flow.store import Flows
from hitch.workspace.registry import Workspace

MAX_RUNNING = 8

log = logging.getLogger("hitch.flows")


@dataclass
class _Live:
    task: asyncio.Task[None] = field(init=False)
    # It has been claimed, or it will not be.
    decided: asyncio.Event = field(default_factory=asyncio.Event)
    halt: asyncio.Event = field(default_factory=asyncio.Event)
    refusal: Exception | None = None


class _Table(dict[tuple[Flows, str], _Live]):
    """Of the whole instance, and only for the listeners' event loop."""

    def __init__(self, folder: Path) -> None:
        super().__init__()


@dataclass(frozen=True)
class Runs:
    """Those of one workspace."""

    flows: Flows
    _table: _Table

    @classmethod
    async def open(cls, call: Call, name: str) -> Self:
        """Returns the workspace's runs, provided that the flow `name` is the caller's."""

        def opened() -> tuple[Flows, _Table]:
            table = call.services.parts.of(Toolset.FLOW, None, _Table)
            return flows_with(call, name), table

        return cls(*await asyncio.to_thread(opened))

    async def start(
        self, call: Call, name: str, starts: Collection[Status], again: Collection[State] = ()
    ) -> None:
        """Does nothing to a flow that runs already, or stands at none of `starts`."""
        while live := self._table.get((self.flows, name)):
            if live.decided.is_set():
                return
            await live.decided.wait()
        if len(self._table) >= MAX_RUNNING:
            hint = "Wait for one with flow_get, or cancel one."
            raise HitchError(Code.BUSY, f"{MAX_RUNNING} flows are running.", hint)
        live = self._table[self.flows, name] = _Live()
        # The claim is the task's too: a call that is cut off leaves none without a run.
        live.task = asyncio.create_task(self._run(call, name, live, starts, again))
        await live.decided.wait()
        if live.refusal:
            raise live.refusal

    async def wait(self, name: str, seconds: float) -> None:
        if seconds > 0 and (live := self._table.get((self.flows, name))):
            await asyncio.wait([live.task], timeout=seconds)

    async def cancel(self, name: str, client: str) -> bool:
        try:
            return await asyncio.to_thread(self.flows.cancel, name, redaction.name(client))
        finally:
            # Also when the disk is too full to say so.
            if live := self._table.get((self.flows, name)):
                live.halt.set()

    async def _run(
        self,
        call: Call,
        name: str,
        live: _Live,
        starts: Collection[Status],
        again: Collection[State],
    ) -> None:
        client = redaction.name(call.caller.name or call.caller.id)
        try:
            if flow := await asyncio.to_thread(self.flows.claim, name, client, starts, again):
                live.decided.set()
                await Run(call, self.flows, flow, live.halt).to_its_end()
        except Exception as error:
            if live.decided.is_set():
                log.exception("The flow %s was interrupted", name)
            else:
                live.refusal = error
        finally:
            self.flows.release(name)
            del self._table[self.flows, name]
            live.decided.set()


def flows_of(services: Services, workspace: Workspace) -> Flows:
    return services.parts.of(Toolset.FLOW, workspace, Flows)


def flows_with(call: Call, name: str) -> Flows:
    """Returns the workspace's store, provided that the flow `name` is the caller's."""
    flows = flows_of(call.services, call.workspace)
    flows.require_owned(name, call.caller.identity)
    return flows
