"""The `hitch` command."""
