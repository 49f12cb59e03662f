"""The hitch_* tools. ChatGPT plans and reviews a task, and a local agent does the work."""
