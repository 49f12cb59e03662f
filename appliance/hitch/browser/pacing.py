"""Bounded waits."""

import asyncio
import time
from collections.abc import AsyncIterator

POLL_SECONDS = 0.1


async def during(seconds: float) -> AsyncIterator[float]:
    """Yields the time gone by: at once, then ever less often, and a last time at the end."""
    start, pause = time.monotonic(), POLL_SECONDS / 8
    yield 0
    while (left := start + seconds - time.monotonic()) > 0:
        await asyncio.sleep(min(pause, left))
        pause = min(pause * 2, POLL_SECONDS)
        yield time.monotonic() - start
