"""The admin API, under `/owner`, which the CLI and the console call. Start at `app`."""
