"""Keeps git in a command from losing work. It guards against accidents, and is no boundary."""
