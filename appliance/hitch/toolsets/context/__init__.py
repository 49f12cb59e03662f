"""Shows the instruction files (AGENTS.md, GPT.md) that apply to a path."""
