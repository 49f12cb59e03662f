"""Drives ChatGPT's page in a container of its own. The host imports only what needs no browser.

That is `messages`, `addresses` and `selectors`.
"""
