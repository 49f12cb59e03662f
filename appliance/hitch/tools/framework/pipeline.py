"""MERGED: write one docstring for this file.

Who may call what: pause, scope, switch, policy, arguments, tier and the owner's approval.

The checks, the time limit, the record and the shape of errors: once, around every tool.

A call that a capability makes for its caller: a flow's step, or a Python session's.
"""

import asyncio
import inspect
import logging
import secrets
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from hitch.audit.records import Actor, AuditDecision, AuditKind, acting_as, current_actor, now_ms
from hitch.common import callers
from hitch.common.errors import Code, HitchError
from hitch.gate.approvals.decisions import require_approved_call, require_permitted
from hitch.gate.approvals.proposals import Requester
from hitch.policy.schema import Decision, Tier, Toolset
from hitch.policy.settings import Settings
from hitch.tools.capabilities import enabled_toolsets, filter_usable, load_capabilities
from hitch.tools.framework.call_records import build_call_record
from hitch.tools.framework.catalogue import GATEWAY_TOOLS, TOOLS, GatewayTool, find_by_name
from hitch.tools.framework.tool import Arguments, Call, Caller, Services, Tool
from hitch.tools.framework.tool_io import (
    ToolReply,
    ToolResult,
    error_result,
    success_result,
    validate_arguments,
)
from hitch.workspace.registry import Workspace


def list_tools(services: Services, caller: Caller) -> list[Tool | GatewayTool]:
    """The catalogue. A door is in it when something behind it can be used."""
    services = services.limited_to(caller)
    behind = filter_usable(services, caller, load_capabilities(enabled_toolsets(services.settings)))
    doors = (door for door in GATEWAY_TOOLS if any(tool.gateway == door.name for tool in behind))
    return [*filter_usable(services, caller, TOOLS), *doors]


async def check_and_run(
    services: Services, caller: Caller, tool: Tool, untrusted: Mapping[str, Any]
) -> ToolReply:
    if caller.is_remote:
        services.pause.check()
    if tool.scope not in caller.scopes:
        message = f"This connection was not granted {tool.scope}."
        raise HitchError(Code.INSUFFICIENT_SCOPE, message, "The owner has to connect it again.")
    if tool.switch and not tool.is_on(services.settings):
        hint = f"Only the owner can turn it on: `{tool.switch.command}`."
        raise HitchError(Code.NOT_AVAILABLE, f"{tool.name} is turned off.", hint)
    policy = services.settings.policy
    require_permitted(policy, tool.name)
    arguments = validate_arguments(tool.name, tool.arguments, untrusted)
    decisions = {policy.decision(tool.name)}
    for other in filter(None, (tool.gateway, "run_command" if arguments.runs_command else None)):
        require_permitted(policy, other)
        decisions.add(policy.decision(other))
    call = Call(services, caller, arguments.workspace)

    def run() -> Any:
        if tool.tier is not Tier.READONLY:
            (_find_writable_workspace(call) if tool.on_host else call.workspace).top().require(
                tool.tier
            )
        if tool.tier is Tier.WRITE_EXEC:
            services.commands.require_sandbox()
        # Last, so that the owner is not asked about a call that would be refused anyway.
        if Decision.ASK in decisions and not caller.identity.is_owner:
            require_approval(call, tool, arguments)
        return tool.function(call, arguments)

    # For a coroutine function, the worker thread only makes the coroutine.
    result = await asyncio.to_thread(run)
    if inspect.isawaitable(result):
        result = await result
    return result if isinstance(result, ToolReply) else ToolReply(result)


def require_approval(call: Call, tool: Tool, arguments: Arguments) -> None:
    asker = Requester(call.caller.identity, tool.name, "")
    with suppress(HitchError):  # A tool that needs a workspace says so itself.
        asker = call.asker(tool.name)
    require_approved_call(call.services.approvals, asker, arguments.model_dump(mode="json"))


def _find_writable_workspace(call: Call) -> Workspace:
    """If even this one is readonly, the host need not be asked."""
    writable = (each for each in call.services.workspaces if each.tier is not Tier.READONLY)
    return next(writable, None) or call.workspace


TOOLS_BY_NAME: dict[str, Tool | GatewayTool] = {tool.name: tool for tool in TOOLS}
TOOLS_BY_NAME |= {door.name: door for door in GATEWAY_TOOLS}
MAX_CALL_SECONDS = 44.8

log = logging.getLogger("hitch.calls")


async def call_tool(
    services: Services, caller: Caller, tool: Tool | GatewayTool, untrusted: Mapping[str, Any]
) -> ToolResult:
    services = services.limited_to(caller)
    if isinstance(tool, GatewayTool):
        try:
            inner, untrusted = tool.resolve_capability(services.settings, untrusted)
        except HitchError as error:
            return record_refusal(services, caller, tool.name, error)
        tool = inner
    started, who, outer = (
        time.perf_counter(),
        _new_actor(caller, tool.name),
        current_actor.get().call_id,
    )
    # What is on record if the call is cancelled.
    result: Mapping[str, Any] = {"error": Code.INTERRUPTED}
    try:
        with acting_as(who):
            outcome = await _run_catching_errors(services, caller, tool, untrusted)
        # A result may have an `error` of its own, such as a cell's traceback. That is no code.
        result = outcome.data if outcome.is_error else outcome.data | {"error": None}
        return outcome
    finally:
        spent = round((time.perf_counter() - started) * 1000)
        log.info("%s %s %d ms", tool.name, result["error"] or "ok", spent)
        facts = (who, untrusted, result, spent, now_ms(), outer)
        services.trail.defer(
            partial(build_call_record, services.trail, services.workspaces, *facts)
        )


def record_refusal(
    services: Services, caller: Caller, untrusted_name: str, error: HitchError
) -> ToolResult:
    """Of a call that reached no tool."""
    with acting_as(_new_actor(caller, untrusted_name)):
        services.trail.record(AuditKind.CALL, decision=AuditDecision.REFUSED, error=error.code)
    return error_result(error)


def _new_actor(caller: Caller, tool: str) -> Actor:
    name, call_id = caller.name or caller.id, f"call_{secrets.token_hex(6)}"
    grant_id = None if caller.identity.is_owner else callers.grant_of(caller.id)
    return Actor(
        client_id=caller.identity.client_id,
        client_name=name,
        grant_id=grant_id,
        tool=tool,
        call_id=call_id,
    )


async def _run_catching_errors(
    services: Services, caller: Caller, tool: Tool, untrusted: Mapping[str, Any]
) -> ToolResult:
    try:
        return success_result(await _run_with_time_limit(services, caller, tool, untrusted))
    except HitchError as error:
        return error_result(error)
    except Exception:
        log.exception("%s failed", tool.name)
        # The details stay in the owner's log.
        hint = "Try once more. If it fails again, the owner can look at `hitch logs`."
        return error_result(HitchError(Code.INTERNAL_ERROR, "hitch itself failed.", hint))


async def _run_with_time_limit(
    services: Services, caller: Caller, tool: Tool, untrusted: Mapping[str, Any]
) -> ToolReply:
    """An answer that says what is going on is better than a client that gives up."""
    try:
        async with asyncio.timeout(MAX_CALL_SECONDS if caller.is_remote else None) as limit:
            return await check_and_run(services, caller, tool, untrusted)
    except TimeoutError:
        if not limit.expired():
            raise
    hint = "Ask for less at once, or try again later."
    if tool.tier is not Tier.READONLY:
        hint = "It may still take effect. Look at the files before you repeat it."
    raise HitchError(Code.BUSY, f"{tool.name} did not finish within 45 s.", hint)


# These make calls themselves. Out of each other's reach, no call goes more than one deep.
_NESTING = (Toolset.FLOW, Toolset.PYTHON)


def list_nestable_tools(settings: Settings) -> list[Tool]:
    groups = (name for name in enabled_toolsets(settings) if name not in _NESTING)
    return [*(tool for tool in TOOLS if tool.is_on(settings)), *load_capabilities(groups)]


def find_nestable_tool(settings: Settings, untrusted_name: str) -> Tool:
    nesting = load_capabilities(name for name in enabled_toolsets(settings) if name in _NESTING)
    if any(tool.name == untrusted_name for tool in nesting):
        message = f"{untrusted_name} cannot be called from a flow or a Python session."
        raise HitchError(Code.INVALID_ARGUMENTS, message, "Call it yourself.")
    return find_by_name(settings, untrusted_name, list_nestable_tools(settings))


async def call_nested(call: Call, untrusted_name: str, untrusted: Mapping[str, Any]) -> ToolResult:
    """With the checks and the record of a direct call, and in the outer call's workspace."""
    services, caller = call.services, _as_nested(call.caller)
    try:
        tool = find_nestable_tool(services.settings, untrusted_name)
        workspace_id = await asyncio.to_thread(
            _check_nested_workspace, call, untrusted.get("workspace")
        )
    except HitchError as error:
        return record_refusal(services, caller, untrusted_name, error)
    outcome = await call_tool(services, caller, tool, {**untrusted, "workspace": workspace_id})
    if outcome.on_delivery:
        outcome.on_delivery()
    return outcome


def _as_nested(caller: Caller) -> Caller:
    """The request may be long over, and that is no reason to give up."""
    return replace(caller, has_left=Caller.has_left, is_nested=True)


def _check_nested_workspace(call: Call, untrusted_workspace: object) -> str:
    if not call.is_still_granted():
        message = "The connection that began this no longer has the workspace."
        raise HitchError(Code.INSUFFICIENT_SCOPE, message, "The owner has to connect it again.")
    own = call.workspace
    if untrusted_workspace not in (None, own.id, own.name):
        message = f"A call from here stays in the workspace {own.name}."
        raise HitchError(Code.INVALID_ARGUMENTS, message, "Leave `workspace` out.")
    return own.id
