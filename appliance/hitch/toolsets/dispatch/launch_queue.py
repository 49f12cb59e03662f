"""Calls that wait for the dispatcher on the host. The bridge decides and starts nothing."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field

from hitch.common.errors import Code, HitchError
from hitch.toolsets.dispatch.messages import (
    DECIDING_SECONDS,
    MAX_WAITING,
    DispatchRequest,
    DispatchVerdict,
)

# A dispatcher that runs is always asking, unless it or the bridge has only just started.
TAKING_SECONDS = 4
STARTING_SECONDS = 8
POLL_SECONDS = 20

HasLeft = Callable[[], Awaitable[bool]]


@dataclass
class _PendingLaunch:
    request: DispatchRequest
    has_left: HasLeft
    taken: asyncio.Event = field(default_factory=asyncio.Event)
    verdict: asyncio.Future[DispatchVerdict] = field(default_factory=asyncio.Future)
    is_committed: bool = False


class LaunchQueue:
    """Only for the listeners' event loop. An errand is gone once its call has been answered."""

    def __init__(self) -> None:
        self._waiting: dict[str, _PendingLaunch] = {}
        self._arrived = asyncio.Event()
        self._is_closed = False

    def close(self) -> None:
        """Ends the dispatcher's poll, for which a listener that is stopping would wait."""
        self._is_closed = True
        self._arrived.set()

    async def ask(self, request: DispatchRequest, has_left: HasLeft) -> DispatchVerdict:
        if len(self._waiting) >= MAX_WAITING:
            raise HitchError(Code.BUSY, f"{MAX_WAITING} such calls are waiting.", "Try later.")
        errand = self._waiting[request.id] = _PendingLaunch(request, has_left)
        self._arrived.set()
        try:
            return await _wait_for_verdict(errand)
        finally:
            del self._waiting[request.id]

    async def take(self, has_left: HasLeft) -> DispatchRequest | None:
        deadline = time.monotonic() + POLL_SECONDS
        # A dispatcher that has died must not take a request with it.
        while time.monotonic() < deadline and not (await has_left() or self._is_closed):
            for errand in self._waiting.values():
                if not errand.taken.is_set():
                    errand.taken.set()
                    return errand.request
            self._arrived.clear()
            await _wait_for_event(deadline - time.monotonic(), self._arrived)
        return None

    async def commit(self, name: str) -> bool:
        """Whether its caller still waits. If so, it waits on for the verdict."""
        errand = self._waiting.get(name)
        if errand is None or await errand.has_left():
            return False
        errand.is_committed = name in self._waiting
        return errand.is_committed

    def settle(self, name: str, verdict: DispatchVerdict) -> None:
        if (errand := self._waiting.get(name)) and not errand.verdict.done():
            errand.verdict.set_result(verdict)


async def _wait_for_verdict(errand: _PendingLaunch) -> DispatchVerdict:
    deadline = time.monotonic() + DECIDING_SECONDS
    if not await _wait_for_event(TAKING_SECONDS, errand.taken):
        message = "hitch's dispatcher is not running on the owner's machine."
        raise HitchError(Code.NOT_AVAILABLE, message, "The owner can start it with `hitch up`.")
    await asyncio.wait([errand.verdict], timeout=deadline - time.monotonic())
    if errand.is_committed:
        await asyncio.wait([errand.verdict], timeout=STARTING_SECONDS)
    if errand.verdict.done():
        return errand.verdict.result()
    if errand.is_committed:
        hint = "Do not call again. If it has, its report will come to this conversation."
        raise HitchError(Code.BUSY, "The agent may have started.", hint)
    message = "The conversation was not read in time. Nothing has started, and nothing will."
    raise HitchError(Code.DISPATCH_UNVERIFIED, message, "Call once more: the browser was slow.")


async def _wait_for_event(seconds: float, event: asyncio.Event) -> bool:
    with suppress(TimeoutError):
        await asyncio.wait_for(event.wait(), seconds)
    return event.is_set()
