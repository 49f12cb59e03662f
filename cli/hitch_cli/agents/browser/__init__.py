"""The owner's side of the browser: its container, and who may speak for it."""
