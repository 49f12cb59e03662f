"""Every tool of the control plane, in the order that agents list them."""

from types import ModuleType

from hitch_cli.control.c2c import tools as c2c
from hitch_cli.control.gpt import tools as gpt
from hitch_cli.control.tool import Tool

FAMILIES: tuple[ModuleType, ...] = (c2c, gpt)

TOOLS: tuple[Tool, ...] = tuple(
    each for family in FAMILIES for each in vars(family).values() if isinstance(each, Tool)
)
