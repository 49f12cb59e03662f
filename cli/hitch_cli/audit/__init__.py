"""The audit trail, as the host reads it and adds to it."""
