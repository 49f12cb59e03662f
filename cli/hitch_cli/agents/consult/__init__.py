"""`hitch control-plane`: the tools with which a local agent consults ChatGPT."""
