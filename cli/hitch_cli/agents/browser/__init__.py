"""Drives ChatGPT's page from the host, through hitch's browser container or an external driver."""
