"""OAuth 2.1 and pairing: who may call the bridge, with which scopes, in which workspaces.

`endpoints` has the HTTP routes. They call `authority`, which owns `auth.db` and every other part.
"""
