"""The types that a tool is written with, and the state that all calls share."""
