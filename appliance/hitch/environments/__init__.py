"""Finds what a project needs installed, and keeps what was installed. Nothing here has a network.

`discovery.py` finds a project's parts from its manifests. The command line installs them, between
the two steps in `builds.py`. `installed.py` stores the result, and `status.py` says if it is stale.
"""
