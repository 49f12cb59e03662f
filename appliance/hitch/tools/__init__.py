"""The MCP tools, one file for each family.

`catalogue` lists them, `pipeline` checks and runs every call, and `framework` has the types that a
tool is written with. A tool's docstring is the description that the model reads.
"""
