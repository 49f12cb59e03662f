"""Carrying out, on the host and on the owner's word, a plan that lies in .ai-bridge/."""
