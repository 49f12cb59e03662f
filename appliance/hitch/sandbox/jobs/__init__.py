"""Every command is a job: it can outlast the call that started it, and it leaves a record."""
