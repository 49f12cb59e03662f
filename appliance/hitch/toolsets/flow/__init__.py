"""The `flow` toolset."""
