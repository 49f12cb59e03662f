"""Every command is a job: it can outlast the call that started it, and leaves a record."""
