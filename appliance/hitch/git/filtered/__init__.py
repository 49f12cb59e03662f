"""The filtered repository that a command sees as its .git.

Only permitted blobs are copied from the real repository. hitch writes every other byte itself.
"""
