"""Shows a project to a sandbox, and reads back what was changed.

There are two views, `overlay.py` and `copy.py`. Both show the same layers, and report changes in
the same form. `live.py` is the copy view for a process that keeps running.
"""
