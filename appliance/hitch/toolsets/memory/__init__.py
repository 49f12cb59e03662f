"""The `memory` toolset."""
