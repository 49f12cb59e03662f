"""A call that a capability makes for its caller: a flow's step, or a Python session's."""

import asyncio
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from hitch.errors import Code, HitchError
from hitch.policy.schema import Toolset
from hitch.settings import Settings
from hitch.tools.capabilities import capabilities, groups_on
from hitch.tools.catalogue import TOOLS
from hitch.tools.dispatch import dispatch, record_refusal
from hitch.tools.door import named
from hitch.tools.outcome import Outcome
from hitch.tools.tool import Call, Caller, Tool

# These make calls themselves. Out of each other's reach, no call goes more than one deep.
_NESTING = (Toolset.FLOW, Toolset.PYTHON)


def nestable(settings: Settings) -> list[Tool]:
    groups = (name for name in groups_on(settings) if name not in _NESTING)
    return [*(tool for tool in TOOLS if tool.is_on(settings)), *capabilities(groups)]


def find(settings: Settings, untrusted_name: str) -> Tool:
    nesting = capabilities(name for name in groups_on(settings) if name in _NESTING)
    if any(tool.name == untrusted_name for tool in nesting):
        message = f"{untrusted_name} cannot be called from a flow or a Python session."
        raise HitchError(Code.INVALID_ARGUMENTS, message, "Call it yourself.")
    return named(settings, untrusted_name, nestable(settings))


async def nested(call: Call, untrusted_name: str, untrusted: Mapping[str, Any]) -> Outcome:
    """With the checks and the record of a direct call, and in the outer call's workspace."""
    services, caller = call.services, _staying(call.caller)
    try:
        tool = find(services.settings, untrusted_name)
        workspace_id = await asyncio.to_thread(_checked, call, untrusted.get("workspace"))
    except HitchError as error:
        return record_refusal(services, caller, untrusted_name, error)
    outcome = await dispatch(services, caller, tool, {**untrusted, "workspace": workspace_id})
    if outcome.on_delivery:
        outcome.on_delivery()
    return outcome


def _staying(caller: Caller) -> Caller:
    """The request may be long over, and that is no reason to give up."""
    return replace(caller, has_left=Caller.has_left, is_nested=True)


def _checked(call: Call, untrusted_workspace: object) -> str:
    if not call.is_still_granted():
        message = "The connection that began this no longer has the workspace."
        raise HitchError(Code.INSUFFICIENT_SCOPE, message, "The owner has to connect it again.")
    own = call.workspace
    if untrusted_workspace not in (None, own.id, own.name):
        message = f"A call from here stays in the workspace {own.name}."
        raise HitchError(Code.INVALID_ARGUMENTS, message, "Leave `workspace` out.")
    return own.id
