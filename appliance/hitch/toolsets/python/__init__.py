"""Runs Python cells in a sandboxed session that keeps its variables.

A cell goes from `tools` to its session's thread (`sessions`), whose `interpreter` sends it to
`kernel` in the sandbox. `cells` answers the cell's tool calls and builds its report.
"""
