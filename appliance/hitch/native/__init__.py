"""hitch with no engine: the bridge as a process, and commands under bubblewrap."""
