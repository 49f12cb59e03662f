"""Making a commit: a draft that changes nothing, and then publishing it."""
