"""The only code that writes into a workspace."""
