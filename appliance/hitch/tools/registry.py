"""Telling the model what is behind the door."""

from typing import Any

from pydantic import Field

from hitch.errors import Code, HitchError
from hitch.scopes import Scope
from hitch.tools.capabilities import GROUPS, group, groups_on
from hitch.tools.schemas import input_schema
from hitch.tools.tool import Arguments, Call, Switch, Tool, tool
from hitch.tools.usable import usable
from hitch.values import Omissible, Value

SWITCH = Switch(lambda settings: bool(groups_on(settings)), "hitch up --toolset NAME")


class RegistryArguments(Arguments):
    group: str | None = Field(None, max_length=64)


class Capability(Value):
    name: str
    group: str
    call_with: str
    description: Omissible[str] = None
    input_schema: Omissible[dict[str, Any]] = None


class Registry(Value):
    groups: dict[str, str]
    capabilities: list[Capability]


@tool("List capabilities", Scope.READ, switch=SWITCH)
def capability_registry(call: Call, arguments: RegistryArguments) -> Registry:
    """List the further capabilities that the owner turned on. With `group`, also what each does
    and its arguments. Run one with the tool that its callWith names."""
    on = groups_on(call.services.settings)
    chosen = [group(name) for name in on if arguments.group in (None, name)]
    if not chosen:
        hint = f"These are on: {', '.join(on)}."
        if arguments.group in GROUPS:
            hint += f" Only the owner can run `hitch up --toolset {arguments.group}`."
            raise HitchError(Code.NOT_AVAILABLE, f"{arguments.group} is turned off.", hint)
        raise HitchError(Code.NOT_FOUND, f"No group is called {arguments.group}.", hint)
    tools = [each for found in chosen for each in found.capabilities]
    return Registry(
        groups={found.name: found.summary for found in chosen},
        capabilities=[
            _described(each, arguments.group is not None)
            for each in usable(call.services, call.caller, tools)
        ],
    )


def _described(each: Tool, in_full: bool) -> Capability:
    brief = Capability(name=each.name, group=str(each.group), call_with=str(each.door))
    if not in_full:
        return brief
    more = {"description": each.description, "input_schema": input_schema(each.arguments)}
    return brief.model_copy(update=more)
