"""A Python session that keeps its variables, and can call tools."""
