"""Paths, reading, search, git and changesets. Nothing here knows HTTP or Docker."""
