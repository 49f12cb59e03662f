"""Local coding agents, and hitch's place in their configuration."""
