"""The checks, the time limit, the record and the shape of errors: once, around every tool."""

import asyncio
import logging
import time
from collections.abc import Mapping
from typing import Any

from hitch.errors import Code, HitchError
from hitch.policy.schema import Tier
from hitch.tools.admission import admitted
from hitch.tools.catalogue import TOOLS
from hitch.tools.outcome import Outcome, Reply, failure, success
from hitch.tools.tool import Caller, Services, Tool

BY_NAME = {tool.name: tool for tool in TOOLS}
MAX_CALL_SECONDS = 44.8

log = logging.getLogger("hitch.calls")


async def dispatch(
    services: Services, caller: Caller, tool: Tool, untrusted: Mapping[str, Any]
) -> Outcome:
    started = time.perf_counter()
    try:
        outcome = success(await _in_time(services, caller, tool, untrusted))
    except HitchError as error:
        outcome = failure(error)
    except Exception:
        log.exception("%s failed", tool.name)
        # The details stay in the owner's log.
        hint = "Try once more. If it fails again, the owner can look at `hitch logs`."
        outcome = failure(HitchError(Code.INTERNAL_ERROR, "hitch itself failed.", hint))
    verdict = outcome.data["error"] if outcome.is_error else "ok"
    log.info("%s %s %.0f ms", tool.name, verdict, (time.perf_counter() - started) * 1000)
    return outcome


async def _in_time(
    services: Services, caller: Caller, tool: Tool, untrusted: Mapping[str, Any]
) -> Reply:
    """An answer that says what is going on is better than a client that gives up."""
    try:
        async with asyncio.timeout(MAX_CALL_SECONDS if caller.is_remote else None) as limit:
            return await admitted(services, caller, tool, untrusted)
    except TimeoutError:
        if not limit.expired():
            raise
    hint = "Ask for less at once, or try again later."
    if tool.tier is not Tier.READONLY:
        hint = "It may still take effect. Look at the files before you repeat it."
    raise HitchError(Code.BUSY, f"{tool.name} did not finish within 45 s.", hint)
