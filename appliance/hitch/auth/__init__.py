"""OAuth 2.1 and pairing: who may call the bridge, and with which scopes."""
