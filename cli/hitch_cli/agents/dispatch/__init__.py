"""Handing work from a conversation to an agent on this machine, on the owner's word only."""
