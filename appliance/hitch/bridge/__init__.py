"""The bridge: two web applications, each on its own port, which `wiring` starts.

`public` is what clients reach: MCP (`mcp`) behind OAuth (`oauth`). `admin` is the API for the CLI
and the `console`, on loopback only.
"""
