"""Relays tool calls to other hitch machines that the owner added.

`access` applies this hitch's policy, `connections` holds the OAuth grants, and `client` sends the
requests.
"""
