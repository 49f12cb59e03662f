"""From an untrusted patch to a changeset. Nothing here writes: `apply` hands it to the gate."""
