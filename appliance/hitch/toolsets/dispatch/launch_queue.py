"""Holds `dispatch_agent` calls until the dispatcher on the host answers.

The bridge decides nothing and starts nothing. The dispatcher takes a request, commits to it just
before it starts an agent, and then posts its verdict.
"""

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

# A running dispatcher is always polling, unless it or the bridge has only just started.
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
    """The waiting calls. Use it only on the bridge's event loop."""

    def __init__(self) -> None:
        self._waiting: dict[str, _PendingLaunch] = {}
        self._arrived = asyncio.Event()
        self._is_closed = False

    def close(self) -> None:
        """Ends the dispatcher's long poll, which would delay the server's shutdown."""
        self._is_closed = True
        self._arrived.set()

    async def ask(self, request: DispatchRequest, has_left: HasLeft) -> DispatchVerdict:
        """Queues a request and waits for its verdict. The request is dropped when this returns."""
        if len(self._waiting) >= MAX_WAITING:
            raise HitchError(Code.BUSY, f"{MAX_WAITING} such calls are waiting.", "Try later.")
        launch = self._waiting[request.id] = _PendingLaunch(request, has_left)
        self._arrived.set()
        try:
            return await _wait_for_verdict(launch)
        finally:
            del self._waiting[request.id]

    async def take(self, has_left: HasLeft) -> DispatchRequest | None:
        """Waits for a request that has not been taken. Returns None when the poll is over."""
        deadline = time.monotonic() + POLL_SECONDS
        # A dispatcher that has died must not take a request with it.
        while time.monotonic() < deadline and not (await has_left() or self._is_closed):
            for launch in self._waiting.values():
                if not launch.taken.is_set():
                    launch.taken.set()
                    return launch.request
            self._arrived.clear()
            await _wait_for_event(deadline - time.monotonic(), self._arrived)
        return None

    async def commit(self, name: str) -> bool:
        """Returns whether the caller is still waiting. If so, it waits longer for the verdict."""
        launch = self._waiting.get(name)
        if launch is None or await launch.has_left():
            return False
        launch.is_committed = name in self._waiting
        return launch.is_committed

    def resolve(self, name: str, verdict: DispatchVerdict) -> None:
        if (launch := self._waiting.get(name)) and not launch.verdict.done():
            launch.verdict.set_result(verdict)


async def _wait_for_verdict(launch: _PendingLaunch) -> DispatchVerdict:
    deadline = time.monotonic() + DECIDING_SECONDS
    if not await _wait_for_event(TAKING_SECONDS, launch.taken):
        message = "hitch's dispatcher is not running on the owner's machine."
        raise HitchError(Code.NOT_AVAILABLE, message, "The owner can start it with `hitch up`.")
    await asyncio.wait([launch.verdict], timeout=deadline - time.monotonic())
    if launch.is_committed:
        await asyncio.wait([launch.verdict], timeout=STARTING_SECONDS)
    if launch.verdict.done():
        return launch.verdict.result()
    if launch.is_committed:
        hint = "Do not call again. If it has, its report will come to this conversation."
        raise HitchError(Code.BUSY, "The agent may have started.", hint)
    message = "The conversation was not read in time. Nothing has started, and nothing will."
    raise HitchError(Code.DISPATCH_UNVERIFIED, message, "Call once more: the browser was slow.")


async def _wait_for_event(seconds: float, event: asyncio.Event) -> bool:
    with suppress(TimeoutError):
        await asyncio.wait_for(event.wait(), seconds)
    return event.is_set()
