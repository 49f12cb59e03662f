"""Runs git so that nothing in a repository can start a program, and hides denied files from it.

`repository` finds a repository without running git, `private` opens it safely, and `process` starts
git. `reports`, `pickaxe`, `blame` and `tree_files` answer the tools, and `filtered` builds the
repository that commands see. Commits are made in `hitch.gate.commit`.
"""
