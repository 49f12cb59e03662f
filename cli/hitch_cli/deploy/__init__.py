"""Runs an instance of hitch, in containers or as a process.

`startup` tells the story: `planning` turns the configuration into a deployment, `converge` makes
the engine run it, and `stack` finds and removes what runs. `admin_api` talks to the running bridge.
"""
