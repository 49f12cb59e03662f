"""The MCP tools, one thin file to a family."""
