"""Loads the optional toolsets, and tells the model about them (`capability_registry`).

This is the only place where the core imports a toolset, and it does so by name. Most toolsets'
tools are *capabilities*: they stay out of the catalogue, so that it stays short, and are called
through a gateway tool. Such a toolset is imported only if it is asked for.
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

# The toolsets whose tools are capabilities.
GATEWAY_TOOLSETS = tuple(each for each in Toolset if each is not Toolset.HANDOFF)


_ANY_TOOLSET = ToolSwitch(
    lambda settings: bool(enabled_toolsets(settings)), "hitch up --toolset NAME"
)


@dataclass(frozen=True)
class LoadedToolset:
    name: Toolset
    summary: str
    capabilities: tuple[Tool, ...]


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


def enabled_toolsets(settings: Settings) -> list[Toolset]:
    """Returns the gateway toolsets that the owner has turned on."""
    return [name for name in GATEWAY_TOOLSETS if name in settings.policy.toolsets]


def enabled_capabilities(settings: Settings) -> list[Tool]:
    return load_capabilities(enabled_toolsets(settings))


def load_capabilities(names: Iterable[Toolset]) -> list[Tool]:
    return [tool for name in names for tool in load_toolset(name).capabilities]


@cache
def load_toolset(name: Toolset) -> LoadedToolset:
    """Loads a toolset's capabilities. Its `tools` module's docstring is the model's summary."""
    source = import_tools(name)
    tools = [*find_tools(source), *getattr(source, "GENERATED", ())]
    capabilities = tuple(replace(each, group=name, switch=ToolSwitch.of(name)) for each in tools)
    return LoadedToolset(name, " ".join((source.__doc__ or "").split()), capabilities)


def import_tools(toolset: str) -> ModuleType:
    return import_module(f"hitch.toolsets.{toolset}.tools")


def import_routes(settings: Settings) -> list[ModuleType]:
    """Imports the toolsets' admin routes. Each module has a function `router(services)`."""
    # The dispatcher on the host may poll while dispatch is off, so its routes are always served.
    paths = (f"hitch.toolsets.{name}.routes" for name in ("dispatch", *enabled_toolsets(settings)))
    return [import_module(path) for path in paths if find_spec(path)]


def find_tools(module: ModuleType) -> list[Tool]:
    """Returns the module's tools, in the order in which it defines them."""
    return [each for each in vars(module).values() if isinstance(each, Tool)]


def filter_usable(services: Services, caller: Caller, tools: Iterable[Tool]) -> list[Tool]:
    """Returns the tools that the caller can use in at least one workspace.

    This decides only what is listed. The pipeline checks every call again.
    """
    tiers = {Tier.READONLY} | {workspace.tier for workspace in services.workspaces}
    if services.commands.isolation.has_no_sandbox:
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


def _describe_capability(capability: Tool, in_full: bool) -> CapabilityInfo:
    brief = CapabilityInfo(
        name=capability.name, group=str(capability.group), call_with=str(capability.gateway)
    )
    if not in_full:
        return brief
    schema = input_schema(capability.arguments)
    return brief.model_copy(update={"description": capability.description, "input_schema": schema})
