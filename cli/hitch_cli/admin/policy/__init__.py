"""The policy in force on this machine: where it comes from, what it refuses, and why."""
