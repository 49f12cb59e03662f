"""Finds, ranks and reads SKILL.md folders."""
