"""The `hitch` command, which runs on the owner's machine."""
