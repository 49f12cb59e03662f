"""Suggests the commands that test, lint and format a project in a sandbox. It runs none of them.

`search.py` finds the folders, and asks one module for each ecosystem about them.
"""
