"""Every tool, in the order that clients list them."""

from hitch.tools.tool import Tool

TOOLS: tuple[Tool, ...] = (
    # Orientation, reading and search
    # Git
    # Writing
    # Commands
)
