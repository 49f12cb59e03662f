"""The `context` toolset."""
