"""Installing a project's dependencies: the one step that has both its source and a network."""
