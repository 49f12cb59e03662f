"""Starts an agent on this machine when the owner asks for it in a ChatGPT conversation.

dispatcher.py is the process. A run begins in authorization.py, for a tool call, or in pinning.py,
for a pinned conversation. runs.py then takes it from claim to report.
"""
