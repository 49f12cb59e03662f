"""The entry point under Docker Compose, for a server that has only Docker.

The containers do for themselves what `hitch up` otherwise does on the host.
"""
