"""The `python` toolset."""
