"""Every tool of the control plane, in the order that agents list them."""

from types import ModuleType

from hitch_cli.control.gpt import tools as gpt
from hitch_cli.control.tool import Tool

FAMILIES: tuple[ModuleType, ...] = (gpt,)

TOOLS: tuple[Tool, ...] = tuple(
    each for family in FAMILIES for each in vars(family).values() if isinstance(each, Tool)
)
