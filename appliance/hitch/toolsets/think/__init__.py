"""The `think` toolset."""
