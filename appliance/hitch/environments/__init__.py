"""Finds what a project needs installed, and keeps what was installed.

`discovery.py` finds a project's parts from its manifests, and `choices.py` has what the owner adds.
The command line installs them, between the two steps in `builds.py`, and fetches through
`proxy.py`. `installed.py` stores the result, and `status.py` says if it is stale.
"""
