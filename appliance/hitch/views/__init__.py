"""What a command sees of its project, and what it leaves there."""
