"""Finding and reading SKILL.md folders."""
