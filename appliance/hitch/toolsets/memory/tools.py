"""Notes that outlast a chat, and lessons from observed work."""
