"""The checks, the time limit, the record and the shape of errors: once, around every tool."""

import asyncio
import logging
import secrets
import time
from collections.abc import Mapping
from functools import partial
from typing import Any

from hitch import relaying
from hitch.audit.entries import Actor, Decision, Kind, acting, actor, now
from hitch.errors import Code, HitchError
from hitch.policy.schema import Tier
from hitch.tools.admission import admitted
from hitch.tools.catalogue import TOOLS
from hitch.tools.door import DOORS, Door
from hitch.tools.outcome import Outcome, Reply, failure, success
from hitch.tools.recording import call_entry
from hitch.tools.tool import Caller, Services, Tool

BY_NAME: dict[str, Tool | Door] = {tool.name: tool for tool in TOOLS}
BY_NAME |= {door.name: door for door in DOORS}
MAX_CALL_SECONDS = 44.8

log = logging.getLogger("hitch.calls")


async def dispatch(
    services: Services, caller: Caller, tool: Tool | Door, untrusted: Mapping[str, Any]
) -> Outcome:
    services = services.limited_to(caller)
    if isinstance(tool, Door):
        try:
            inner, untrusted = tool.leads_to(services.settings, untrusted)
        except HitchError as error:
            return record_refusal(services, caller, tool.name, error)
        tool = inner
    started, who, outer = time.perf_counter(), _actor(caller, tool.name), actor.get().call_id
    # What is on record if the call is cancelled.
    result: Mapping[str, Any] = {"error": Code.INTERRUPTED}
    try:
        with acting(who):
            outcome = await _outcome(services, caller, tool, untrusted)
        # A result may have an `error` of its own, such as a cell's traceback. That is no code.
        result = outcome.data if outcome.is_error else outcome.data | {"error": None}
        return outcome
    finally:
        spent = round((time.perf_counter() - started) * 1000)
        log.info("%s %s %d ms", tool.name, result["error"] or "ok", spent)
        facts = (who, untrusted, result, spent, now(), outer)
        services.trail.defer(partial(call_entry, services.trail, services.workspaces, *facts))


def record_refusal(
    services: Services, caller: Caller, untrusted_name: str, error: HitchError
) -> Outcome:
    """Of a call that reached no tool."""
    with acting(_actor(caller, untrusted_name)):
        services.trail.record(Kind.CALL, decision=Decision.REFUSED, error=error.code)
    return failure(error)


def _actor(caller: Caller, tool: str) -> Actor:
    name, call_id = caller.name or caller.id, f"call_{secrets.token_hex(6)}"
    grant_id = None if caller.identity.is_owner else relaying.grant_of(caller.id)
    return Actor(
        client_id=caller.identity.client_id,
        client_name=name,
        grant_id=grant_id,
        tool=tool,
        call_id=call_id,
    )


async def _outcome(
    services: Services, caller: Caller, tool: Tool, untrusted: Mapping[str, Any]
) -> Outcome:
    try:
        return success(await _in_time(services, caller, tool, untrusted))
    except HitchError as error:
        return failure(error)
    except Exception:
        log.exception("%s failed", tool.name)
        # The details stay in the owner's log.
        hint = "Try once more. If it fails again, the owner can look at `hitch logs`."
        return failure(HitchError(Code.INTERNAL_ERROR, "hitch itself failed.", hint))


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
