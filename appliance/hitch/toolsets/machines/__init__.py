"""The `machines` toolset."""
