"""Helpers that all of the CLI uses: terminal output and file locks."""
