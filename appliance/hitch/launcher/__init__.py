"""The only part that holds the engine's socket. It starts and removes sandboxes, and no more."""
