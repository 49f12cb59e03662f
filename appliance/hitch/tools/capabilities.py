"""The one place where the core meets the toolsets: by name, and only those that are asked for."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType

from hitch.policy.schema import Toolset
from hitch.settings import Settings
from hitch.tools.tool import Switch, Tool

GROUPS = tuple(each for each in Toolset if each is not Toolset.HANDOFF)


@dataclass(frozen=True)
class Group:
    name: Toolset
    summary: str
    capabilities: tuple[Tool, ...]


def routes(name: Toolset) -> ModuleType | None:
    """The file with the toolset's routes for the owner, if it has any."""
    path = f"hitch.toolsets.{name}.routes"
    return import_module(path) if find_spec(path) else None


@cache
def group(name: Toolset) -> Group:
    source = import_module(f"hitch.toolsets.{name}.tools")
    tools = [each for each in vars(source).values() if isinstance(each, Tool)]
    tools += getattr(source, "GENERATED", ())
    capabilities = tuple(replace(each, group=name, switch=Switch.of(name)) for each in tools)
    return Group(name, " ".join((source.__doc__ or "").split()), capabilities)


def groups_on(settings: Settings) -> list[Toolset]:
    return [name for name in GROUPS if name in settings.policy.toolsets]


def capabilities(names: Iterable[Toolset]) -> list[Tool]:
    return [tool for name in names for tool in group(name).capabilities]
