"""Measures how many real projects' tests pass in hitch."""
