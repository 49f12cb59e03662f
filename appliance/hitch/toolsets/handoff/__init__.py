"""Exchanges plans and results with a local agent, as files in .ai-bridge/. Starts no agent."""
