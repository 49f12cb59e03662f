"""The `skills` toolset."""
