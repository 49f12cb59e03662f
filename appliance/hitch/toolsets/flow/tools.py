"""Durable graphs of calls."""
