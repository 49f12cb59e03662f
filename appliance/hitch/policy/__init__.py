"""Loads what the owner allows, applies a team's ceiling and a folder's files, and decides."""
