"""The only part that holds the engine's socket. It starts sandboxes and their browsers, no more."""
