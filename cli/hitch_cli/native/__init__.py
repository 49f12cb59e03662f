"""The command line's side of hitch with no engine."""
