"""Plumbing that every other package may use: errors, values, SQLite, files and reply budgets."""
