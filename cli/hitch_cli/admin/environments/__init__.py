"""Installs a project's dependencies: the only step that has both its source and a network."""
