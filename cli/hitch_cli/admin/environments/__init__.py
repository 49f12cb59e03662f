"""Builds a project's environment. `build.py` has the steps, from the question to the result.

A build has two phases. The fetch has a network, through a proxy, but only stubs of the manifests.
The build proper has the source, but no network. No login is in either.
"""
