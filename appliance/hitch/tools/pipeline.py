"""The one pipeline through which every tool call passes.

`call_tool` adds the time limit, the shape of errors and the audit record. Inside it,
`check_and_run` makes the checks and then calls the tool's function. Calls from MCP clients, the
admin API, flows and Python sessions all come through here.

A tool declares the OAuth *scope* that a caller needs, and the *tier* that a workspace needs: read,
write, or write and run. Policy also gives each tool a *decision*: allow, ask the owner, or deny.
A *gateway* tool only names a *capability*, a tool of an optional toolset, which is then checked
like any other.
"""

import asyncio
import inspect
import logging
import secrets
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from hitch.audit.records import (
    Actor,
    AuditDecision,
    AuditKind,
    AuditRecord,
    acting_as,
    current_actor,
    now_ms,
)
from hitch.common import callers
from hitch.common.errors import Code, HitchError
from hitch.common.values import Value
from hitch.gate.approvals.decisions import require_approved_call, require_permitted
from hitch.gate.approvals.proposals import Requester
from hitch.policy.schema import Decision, Tier, Toolset
from hitch.policy.settings import Settings
from hitch.tools.capabilities import (
    enabled_capabilities,
    enabled_toolsets,
    filter_usable,
    load_capabilities,
)
from hitch.tools.catalogue import GATEWAY_TOOLS, MINIMAL_TOOLS, TOOLS, GatewayTool, find_by_name
from hitch.tools.framework.call_records import build_call_record, is_owners_poll
from hitch.tools.framework.draft_choice import choose_draft, describe_draft, explain_missing_paths
from hitch.tools.framework.tool import Arguments, Call, Caller, DraftArguments, Services, Tool
from hitch.tools.framework.tool_io import (
    ToolReply,
    ToolResult,
    error_result,
    success_result,
    validate_arguments,
)
from hitch.workspace.registry import Workspace

TOOLS_BY_NAME: dict[str, Tool | GatewayTool] = {tool.name: tool for tool in TOOLS}
TOOLS_BY_NAME |= {gateway.name: gateway for gateway in GATEWAY_TOOLS}
MAX_CALL_SECONDS = 44.8

log = logging.getLogger("hitch.calls")

# These toolsets call tools themselves. A nested call cannot reach them, so it is one level deep.
_NESTING = (Toolset.FLOW, Toolset.PYTHON)


def list_tools(services: Services, caller: Caller) -> list[Tool | GatewayTool]:
    """Returns the tools that the caller can use, as far as `hitch up --tools` lists them.

    That only sets the catalogue's size. A tool that is not listed can still be called.
    """
    services, size = services.limited_to(caller), services.settings.catalogue
    direct = filter_usable(services, caller, TOOLS)
    if size == "minimal":
        return [each for each in direct if each.name in MINIMAL_TOOLS]
    capabilities = filter_usable(services, caller, enabled_capabilities(services.settings))
    if size == "full":
        return [*(each for each in direct if each.name != "capability_registry"), *capabilities]
    needed = {each.gateway for each in capabilities}
    return [*direct, *(each for each in GATEWAY_TOOLS if each.name in needed)]


async def call_tool(
    services: Services, caller: Caller, tool: Tool | GatewayTool, untrusted: Mapping[str, Any]
) -> ToolResult:
    """Checks, runs and records one call. An error is returned as a result, and never raised."""
    services = services.limited_to(caller)  # Hides the workspaces that the grant does not cover.
    if isinstance(tool, GatewayTool):
        try:
            capability, untrusted = tool.resolve_capability(services.settings, untrusted)
        except HitchError as error:
            return record_refusal(services, caller, tool.name, error)
        tool = capability
    started, outer_call = time.perf_counter(), current_actor.get().call_id
    actor = _new_actor(caller, tool.name)
    # This is what is recorded if the call is cancelled.
    recorded: Mapping[str, Any] = {"error": Code.INTERRUPTED}
    try:
        with acting_as(actor, caller.conversation):
            result = await _run_catching_errors(services, caller, tool, untrusted)
        # A success may have an `error` field, such as a cell's traceback. It is not an error code.
        recorded = result.data if result.is_error else result.data | {"error": None}
        return result
    finally:
        duration_ms = round((time.perf_counter() - started) * 1000)
        fields = (actor, untrusted, recorded, duration_ms, now_ms(), outer_call)

        def log_and_build_record() -> AuditRecord:
            log.info("%s %s %d ms", tool.name, recorded["error"] or "ok", duration_ms)
            return build_call_record(services.audit, services.workspaces, *fields)

        services.approvals.finish_call(actor.call_id, recorded)
        # The record hashes the arguments, so it is built later, off the event loop.
        if not is_owners_poll(actor, recorded):
            services.audit.defer(log_and_build_record)


async def _run_catching_errors(
    services: Services, caller: Caller, tool: Tool, untrusted: Mapping[str, Any]
) -> ToolResult:
    """Runs the call. A remote one ends with an explanation before its client would give up."""
    limit = asyncio.timeout(MAX_CALL_SECONDS if caller.is_remote else None)
    try:
        async with limit:
            return success_result(await check_and_run(services, caller, tool, untrusted))
    except HitchError as error:
        return error_result(error)
    except Exception as error:
        if isinstance(error, TimeoutError) and limit.expired():
            return error_result(_timeout_error(tool))
        log.exception("%s failed", tool.name)
        # The details stay in the owner's log.
        hint = "Try once more. If it fails again, the owner can look at `hitch logs`."
        return error_result(HitchError(Code.INTERNAL_ERROR, "hitch itself failed.", hint))


def _timeout_error(tool: Tool) -> HitchError:
    hint = "Ask for less at once, or try again later."
    if tool.tier is not Tier.READONLY:
        hint = "It may still take effect. Look at the files before you repeat it."
    return HitchError(Code.BUSY, f"{tool.name} did not finish within 45 s.", hint)


async def check_and_run(
    services: Services, caller: Caller, tool: Tool, untrusted: Mapping[str, Any]
) -> ToolReply[Value]:
    """Runs the tool after every check.

    In order: the pause, the scope, that the owner has turned the tool on, policy, the arguments,
    the tier, and any approval.
    """
    if caller.is_remote:
        services.pause.check()
    _require_scope(caller, tool.scope)
    if tool.switch and not tool.is_on(services.settings):
        hint = f"Only the owner can turn it on: `{tool.switch.command}`."
        raise HitchError(Code.NOT_AVAILABLE, f"{tool.name} is turned off.", hint)
    policy = services.settings.policy
    require_permitted(policy, tool.name)  # Raises if the decision is "deny".
    arguments = validate_arguments(tool.name, tool.arguments, untrusted)
    decisions = {policy.decision(tool.name)}
    # The policy for a gateway, run_command or git_log also covers the calls that do its work.
    others = [tool.gateway, "run_command" if arguments.runs_command else None]
    if arguments.reads_history:
        _require_scope(caller, callers.Scope.GIT)
        others.append("git_log")
    for other in filter(None, others):
        require_permitted(policy, other)
        decisions.add(policy.decision(other))
    call = Call(services, caller, arguments.workspace)
    call, reply = await asyncio.to_thread(_finish_checks_and_run, call, tool, arguments, decisions)
    # Of a coroutine function, the worker thread has only made the coroutine.
    if inspect.isawaitable(reply):
        reply = await reply
    reply = reply if isinstance(reply, ToolReply) else ToolReply(reply)
    return replace(reply, more=describe_draft(call.draft)) if call.draft else reply


def _finish_checks_and_run(
    call: Call, tool: Tool, arguments: Arguments, decisions: set[Decision]
) -> tuple[Call, Any]:
    """Returns the call with its draft, and the tool's reply. These checks may wait for the disk."""
    if tool.tier is not Tier.READONLY:
        top = _find_writable_workspace(call).top() if tool.acts_outside else call.top
        top.require(tool.tier)
    if tool.tier is Tier.WRITE_EXEC:
        call.services.commands.isolation.require_sandbox()
    # This is last, so that the owner is not asked about a call that would be refused anyway.
    if Decision.ASK in decisions and not call.caller.identity.is_owner:
        require_approval(call, tool, arguments)
    if isinstance(arguments, DraftArguments) and (draft := choose_draft(call, tool, arguments)):
        call = replace(call, draft=draft)
    with explain_missing_paths(call.draft):
        reply = tool.function(call, arguments)  # Here the tool runs.
    return call, reply


def _require_scope(caller: Caller, scope: callers.Scope) -> None:
    if scope not in caller.scopes:
        message = f"This connection was not granted {scope}."
        raise HitchError(Code.INSUFFICIENT_SCOPE, message, "The owner has to connect it again.")


def require_approval(call: Call, tool: Tool, arguments: Arguments) -> None:
    """Returns if the owner has approved exactly this call. Otherwise asks them, and raises."""
    requester = Requester(call.caller.identity, tool.name, "")
    with suppress(HitchError):  # A tool that needs a workspace reports that itself.
        requester = call.make_requester(tool.name)
    require_approved_call(call.services.approvals, requester, arguments.model_dump(mode="json"))


def record_refusal(
    services: Services, caller: Caller, untrusted_name: str, error: HitchError
) -> ToolResult:
    """Records a call that was refused before it reached a tool, and returns its error."""
    with acting_as(_new_actor(caller, untrusted_name)):
        services.audit.record(AuditKind.CALL, decision=AuditDecision.REFUSED, error=error.code)
    return error_result(error)


async def call_nested(call: Call, untrusted_name: str, untrusted: Mapping[str, Any]) -> ToolResult:
    """Calls a tool for a flow's step or a Python session, in the outer call's workspace.

    It gets the same checks and the same audit record as a direct call.
    """
    # The outer request may have ended long ago, which is no reason to give up.
    caller = replace(call.caller, has_left=Caller.has_left, is_nested=True)
    services, selector = call.services, untrusted.get("workspace")
    try:
        tool = find_nestable_tool(services.settings, untrusted_name)
        workspace_id = await asyncio.to_thread(_check_nested_workspace, call, selector)
    except HitchError as error:
        return record_refusal(services, caller, untrusted_name, error)
    if call.draft and issubclass(tool.arguments, DraftArguments):
        untrusted = {"draft": call.draft.record.name, **untrusted}
    result = await call_tool(services, caller, tool, {**untrusted, "workspace": workspace_id})
    if result.on_delivery:
        result.on_delivery()
    return result


def list_nestable_tools(settings: Settings) -> list[Tool]:
    toolsets = (name for name in enabled_toolsets(settings) if name not in _NESTING)
    return [*(tool for tool in TOOLS if tool.is_on(settings)), *load_capabilities(toolsets)]


def find_nestable_tool(settings: Settings, untrusted_name: str) -> Tool:
    nesting = load_capabilities(name for name in enabled_toolsets(settings) if name in _NESTING)
    if any(tool.name == untrusted_name for tool in nesting):
        message = f"{untrusted_name} cannot be called from a flow or a Python session."
        raise HitchError(Code.INVALID_ARGUMENTS, message, "Call it yourself.")
    return find_by_name(settings, untrusted_name, list_nestable_tools(settings))


def _check_nested_workspace(call: Call, untrusted_workspace: object) -> str:
    if not call.is_still_granted():
        message = "The connection that began this no longer has the workspace."
        raise HitchError(Code.INSUFFICIENT_SCOPE, message, "The owner has to connect it again.")
    own = call.workspace
    if untrusted_workspace not in (None, own.id, own.name):
        message = f"A call from here stays in the workspace {own.name}."
        raise HitchError(Code.INVALID_ARGUMENTS, message, "Leave `workspace` out.")
    return own.id


def _find_writable_workspace(call: Call) -> Workspace:
    """Returns a writable workspace, if there is one. With none, a call may not reach the host."""
    writable = (each for each in call.services.workspaces if each.tier is not Tier.READONLY)
    return next(writable, None) or call.workspace


def _new_actor(caller: Caller, tool: str) -> Actor:
    """Returns the client, grant and call id that each audit record of this call will carry."""
    name, call_id = caller.name or caller.id, f"call_{secrets.token_hex(6)}"
    grant_id = None if caller.identity.is_owner else callers.grant_of(caller.id)
    return Actor(
        client_id=caller.identity.client_id,
        client_name=name,
        grant_id=grant_id,
        tool=tool,
        call_id=call_id,
    )
