"""An outcome, as MCP carries it."""

import base64

import mcp_types as types

from hitch.tools.outcome import Outcome


def result(outcome: Outcome) -> types.CallToolResult:
    images = (
        types.ImageContent(data=base64.b64encode(image.data).decode(), mime_type=image.mime_type)
        for image in outcome.images
    )
    return types.CallToolResult(
        content=[types.TextContent(text=outcome.text), *images],
        structured_content=outcome.data,
        is_error=outcome.is_error,
    )
