"""Lists, reads and searches the permitted files of a workspace. Nothing here writes."""
