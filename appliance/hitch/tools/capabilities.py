"""MERGED: write one docstring for this file.

The one place where the core meets the toolsets: by name, and only those that are asked for.

Which tools a caller is told of. `admission` decides each call anew.

Telling the model what is behind the door.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType
from typing import Any

from pydantic import Field

from hitch.common.callers import Scope
from hitch.common.errors import Code, HitchError
from hitch.common.values import Omissible, Value
from hitch.policy.schema import Decision, Tier, Toolset
from hitch.policy.settings import Settings
from hitch.tools.framework.tool import Arguments, Call, Caller, Services, Tool, ToolSwitch, tool
from hitch.tools.framework.tool_io import input_schema

GATEWAY_TOOLSETS = tuple(each for each in Toolset if each is not Toolset.HANDOFF)


@dataclass(frozen=True)
class LoadedToolset:
    name: Toolset
    summary: str
    capabilities: tuple[Tool, ...]


def import_tools(toolset: str) -> ModuleType:
    return import_module(f"hitch.toolsets.{toolset}.tools")


def import_routes(settings: Settings) -> list[ModuleType]:
    """Imports the toolsets' admin routes. Each module has a function `router(services)`."""
    # The dispatcher on the host may poll while dispatch is off, so its routes are always served.
    paths = (f"hitch.toolsets.{name}.routes" for name in ("dispatch", *enabled_toolsets(settings)))
    return [import_module(path) for path in paths if find_spec(path)]


@cache
def load_toolset(name: Toolset) -> LoadedToolset:
    source = import_tools(name)
    tools = [each for each in vars(source).values() if isinstance(each, Tool)]
    tools += getattr(source, "GENERATED", ())
    capabilities = tuple(replace(each, group=name, switch=ToolSwitch.of(name)) for each in tools)
    return LoadedToolset(name, " ".join((source.__doc__ or "").split()), capabilities)


def enabled_toolsets(settings: Settings) -> list[Toolset]:
    return [name for name in GATEWAY_TOOLSETS if name in settings.policy.toolsets]


def load_capabilities(names: Iterable[Toolset]) -> list[Tool]:
    return [tool for name in names for tool in load_toolset(name).capabilities]


def filter_usable(services: Services, caller: Caller, tools: Iterable[Tool]) -> list[Tool]:
    """Those that this caller can use in at least one workspace."""
    tiers = {Tier.READONLY} | {workspace.tier for workspace in services.workspaces}
    if services.commands.has_no_sandbox:
        tiers = {tier.narrowed(Tier.WRITE) for tier in tiers}
    decision = services.settings.policy.decision
    return [
        tool
        for tool in tools
        if tool.scope in caller.scopes
        and tool.is_on(services.settings)
        and Decision.DENY not in (decision(tool.name), decision(tool.gateway or tool.name))
        and any(tier.allows(tool.tier) for tier in tiers)
    ]


_ANY_TOOLSET = ToolSwitch(
    lambda settings: bool(enabled_toolsets(settings)), "hitch up --toolset NAME"
)


class RegistryArguments(Arguments):
    group: str | None = Field(None, max_length=64)


class CapabilityInfo(Value):
    name: str
    group: str
    call_with: str
    description: Omissible[str] = None
    input_schema: Omissible[dict[str, Any]] = None


class CapabilityList(Value):
    groups: dict[str, str]
    capabilities: list[CapabilityInfo]


@tool("List capabilities", Scope.READ, switch=_ANY_TOOLSET)
def capability_registry(call: Call, arguments: RegistryArguments) -> CapabilityList:
    """List the further capabilities that the owner turned on. With `group`, also what each does
    and its arguments. Run one with the tool that its callWith names."""
    on = enabled_toolsets(call.services.settings)
    chosen = [load_toolset(name) for name in on if arguments.group in (None, name)]
    if not chosen:
        hint = f"These are on: {', '.join(on)}."
        if arguments.group in GATEWAY_TOOLSETS:
            hint += f" Only the owner can run `hitch up --toolset {arguments.group}`."
            raise HitchError(Code.NOT_AVAILABLE, f"{arguments.group} is turned off.", hint)
        raise HitchError(Code.NOT_FOUND, f"No group is called {arguments.group}.", hint)
    tools = [each for found in chosen for each in found.capabilities]
    return CapabilityList(
        groups={found.name: found.summary for found in chosen},
        capabilities=[
            _describe_capability(each, arguments.group is not None)
            for each in filter_usable(call.services, call.caller, tools)
        ],
    )


def _describe_capability(each: Tool, in_full: bool) -> CapabilityInfo:
    brief = CapabilityInfo(name=each.name, group=str(each.group), call_with=str(each.gateway))
    if not in_full:
        return brief
    more = {"description": each.description, "input_schema": input_schema(each.arguments)}
    return brief.model_copy(update=more)
