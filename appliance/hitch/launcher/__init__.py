"""The only part that holds the engine's socket. It starts sandboxes and their browsers, no more.

The bridge imports only `protocol.py`, and the specifications in `containers/`. `server.py` answers
its requests, and `pool.py` keeps sandboxes from `backends/` waiting.
"""
