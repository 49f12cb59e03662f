"""The owner's side of the `memory` toolset."""
