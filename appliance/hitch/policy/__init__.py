"""What the owner allows, and how a workspace narrows it."""
