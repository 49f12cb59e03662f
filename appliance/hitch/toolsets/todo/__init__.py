"""Keeps a list of tasks for each workspace."""
