"""Makes a git commit in two steps: `prepare` builds its tree, and `publish` moves the branch."""
