"""`hitch control-plane`: the MCP server through which a local agent consults ChatGPT.

tasks/ has the hitch_* tools, for planned work. gpt/ has the gpt_* tools, for single questions.
"""
