"""A list of tasks that outlasts a chat."""
