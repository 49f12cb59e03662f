"""Checks paths against policy, and scans workspaces. Nothing here knows git, HTTP or Docker."""
