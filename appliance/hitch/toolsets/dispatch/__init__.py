"""Passes a request to start a local agent on to the dispatcher, which runs on the host."""
