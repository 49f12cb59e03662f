"""The `preview` toolset."""
