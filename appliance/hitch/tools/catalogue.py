"""Every tool, in the order that clients list them."""

from hitch.tools import (
    agents,
    approvals,
    commands,
    execution,
    git,
    handoff,
    orientation,
    patch,
    reading,
    registry,
)
from hitch.tools.tool import Tool

TOOLS: tuple[Tool, ...] = tuple(
    each
    for family in (
        orientation,
        reading,
        git,
        patch,
        commands,
        execution,
        approvals,
        agents,
        handoff,
        registry,
    )
    for each in vars(family).values()
    if isinstance(each, Tool)
)
