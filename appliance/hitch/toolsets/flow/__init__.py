"""Runs graphs of tool calls that survive a restart.

`planning` validates a flow, `store` keeps it, and `runner` calls its steps. `outcomes` decides what
a result means for a step, and `remote` follows a step on another machine.
"""
