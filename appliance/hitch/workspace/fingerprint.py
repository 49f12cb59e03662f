"""Lets the command line see that a container has the same folder as it has."""

import hashlib
import os


def fingerprint(root: str) -> str:
    """Made of what survives a shared-folder driver, which renumbers inodes and devices."""
    names = b"\0".join(sorted(os.listdir(os.fsencode(root))))
    return hashlib.sha256(b"%d\0%s" % (os.stat(root).st_mtime, names)).hexdigest()[:16]
