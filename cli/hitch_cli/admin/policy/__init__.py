"""The `hitch policy` commands: checking the policy, explaining it, and allowing hidden files."""
