"""Adds hitch's MCP server and skill to a local agent, and removes them again."""
