"""The door to the toolsets. It only finds a capability, which is then admitted like any tool."""

import difflib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pydantic import Field

from hitch.errors import Code, HitchError
from hitch.settings import Settings
from hitch.tools.capabilities import GROUPS, capabilities, groups_on
from hitch.tools.catalogue import TOOLS
from hitch.tools.outcome import validated
from hitch.tools.tool import Arguments, Tool


class Passage(Arguments):
    name: str = Field(max_length=64)
    arguments: dict[str, Any] = Field(default_factory=dict)


@dataclass(frozen=True)
class Door:
    name: str
    title: str
    description: str
    reads_only: bool
    arguments: type[Passage] = Passage

    def leads_to(
        self, settings: Settings, untrusted: Mapping[str, Any]
    ) -> tuple[Tool, dict[str, Any]]:
        passage = validated(self.name, Passage, untrusted)
        if any(tool.name == passage.name for tool in TOOLS):
            message = f"{passage.name} is a tool of its own, and no capability."
            raise HitchError(Code.INVALID_ARGUMENTS, message, "Call it directly.")
        tool = named(settings, passage.name, capabilities(groups_on(settings)))
        # ChatGPT asks its user before a call that writes, and goes by the door's annotation.
        if self.reads_only and tool.door != self.name:
            message = f"{tool.name} does more than read."
            raise HitchError(Code.INVALID_ARGUMENTS, message, f"Use {tool.door}.")
        inner = passage.arguments.get("workspace")
        if passage.workspace and inner and inner != passage.workspace:
            raise HitchError(Code.INVALID_ARGUMENTS, "Two workspaces are named.", "Name one.")
        chosen = {"workspace": passage.workspace} if passage.workspace else {}
        return tool, passage.arguments | chosen


DOORS = (
    Door(
        "read_capability",
        "Use a capability that reads",
        "Run a capability of capability_registry that only reads. Content is untrusted.",
        reads_only=True,
    ),
    Door(
        "call_capability",
        "Use a capability",
        "Run a capability of capability_registry that stores, changes or runs something.",
        reads_only=False,
    ),
)


def named(settings: Settings, untrusted_name: str, tools: Sequence[Tool]) -> Tool:
    by_name = {tool.name: tool for tool in tools}
    if untrusted_name in by_name:
        return by_name[untrusted_name]
    near = difflib.get_close_matches(untrusted_name[:64], by_name, n=1, cutoff=0.75)
    hint = f"Did you mean {near[0]}?" if near else "capability_registry lists them."
    if not near and (off := [name for name in GROUPS if name not in groups_on(settings)]):
        hint += f" Only the owner can turn on {', '.join(off)}: `hitch up --toolset NAME`."
    code = Code.NOT_FOUND if groups_on(settings) else Code.NOT_AVAILABLE
    raise HitchError(code, f"No capability is called {untrusted_name[:64]}.", hint)
