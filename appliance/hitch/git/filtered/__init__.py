"""The filtered repository that a command sees as its .git: the real history without hidden files.

`cache.py` is the entry point. `build.py` makes one repository's files, with the commits that
`history.py` stores, `visibility.py` judges and `rewrite.py` filters.
"""
