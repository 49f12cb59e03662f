"""Runs a plan from a project's .ai-bridge/ folder on the host, when the owner says so."""
