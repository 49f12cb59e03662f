"""Git, run so that nothing in a repository can start a program."""
