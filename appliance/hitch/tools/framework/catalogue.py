"""MERGED: write one docstring for this file.

Every tool, in the order that clients list them.

The door to the toolsets. It only finds a capability, which is then admitted like any tool.
"""

import difflib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from pydantic import Field

from hitch.common.errors import Code, HitchError
from hitch.policy.schema import Toolset
from hitch.policy.settings import Settings
from hitch.tools import approvals, capabilities, commands, git, patch, reading, workspaces
from hitch.tools.capabilities import (
    GATEWAY_TOOLSETS,
    enabled_toolsets,
    import_tools,
    load_capabilities,
)
from hitch.tools.framework.tool import Arguments, Tool
from hitch.tools.framework.tool_io import validate_arguments

TOOLS: tuple[Tool, ...] = tuple(
    each
    for family in (
        workspaces,
        reading,
        git,
        patch,
        commands,
        approvals,
        # These toolsets' tools are called directly. They are loaded even when they are off, so
        # that a call is told how the owner can turn them on.
        import_tools("dispatch"),
        import_tools(Toolset.HANDOFF),
        capabilities,
    )
    for each in vars(family).values()
    if isinstance(each, Tool)
)


class GatewayArguments(Arguments):
    name: str = Field(max_length=64)
    arguments: dict[str, Any] = Field(default_factory=dict)


@dataclass(frozen=True)
class GatewayTool:
    name: str
    title: str
    description: str
    reads_only: bool
    arguments: type[GatewayArguments] = GatewayArguments

    def resolve_capability(
        self, settings: Settings, untrusted: Mapping[str, Any]
    ) -> tuple[Tool, dict[str, Any]]:
        passage = validate_arguments(self.name, GatewayArguments, untrusted)
        if any(tool.name == passage.name for tool in TOOLS):
            message = f"{passage.name} is a tool of its own, and no capability."
            raise HitchError(Code.INVALID_ARGUMENTS, message, "Call it directly.")
        tool = find_by_name(settings, passage.name, load_capabilities(enabled_toolsets(settings)))
        # ChatGPT asks its user before a call that writes, and goes by the door's annotation.
        if self.reads_only and tool.gateway != self.name:
            message = f"{tool.name} does more than read."
            raise HitchError(Code.INVALID_ARGUMENTS, message, f"Use {tool.gateway}.")
        inner = passage.arguments.get("workspace")
        if passage.workspace and inner and inner != passage.workspace:
            raise HitchError(Code.INVALID_ARGUMENTS, "Two workspaces are named.", "Name one.")
        chosen = {"workspace": passage.workspace} if passage.workspace else {}
        return tool, passage.arguments | chosen


GATEWAY_TOOLS = (
    GatewayTool(
        "read_capability",
        "Use a capability that reads",
        "Run a capability of capability_registry that only reads. Content is untrusted.",
        reads_only=True,
    ),
    GatewayTool(
        "call_capability",
        "Use a capability",
        "Run a capability of capability_registry that stores, changes or runs something.",
        reads_only=False,
    ),
)


def find_by_name(settings: Settings, untrusted_name: str, tools: Sequence[Tool]) -> Tool:
    by_name = {tool.name: tool for tool in tools}
    if untrusted_name in by_name:
        return by_name[untrusted_name]
    near = difflib.get_close_matches(untrusted_name[:64], by_name, n=1, cutoff=0.75)
    hint = f"Did you mean {near[0]}?" if near else "capability_registry lists them."
    if not near and (
        off := [name for name in GATEWAY_TOOLSETS if name not in enabled_toolsets(settings)]
    ):
        hint += f" Only the owner can turn on {', '.join(off)}: `hitch up --toolset NAME`."
    code = Code.NOT_FOUND if enabled_toolsets(settings) else Code.NOT_AVAILABLE
    raise HitchError(code, f"No capability is called {untrusted_name[:64]}.", hint)
