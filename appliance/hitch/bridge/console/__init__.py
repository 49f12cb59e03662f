"""The owner's page: its files, and the sessions that let it ask for data."""
