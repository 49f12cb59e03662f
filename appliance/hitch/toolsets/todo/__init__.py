"""The `todo` toolset."""
