"""Removing folders in which a command has had its way."""

import subprocess
from pathlib import Path


def remove_tree(*folders: Path) -> None:
    """A tree may be a million folders deep, or unreadable; coreutils cope, and follow no link."""
    remove = ["rm", "-rf", "--", *map(str, folders)]
    if folders and subprocess.run(remove, stderr=subprocess.DEVNULL).returncode:
        subprocess.run(["chmod", "-R", "u+rwX", "--", *folders], stderr=subprocess.DEVNULL)
        subprocess.run(remove, stderr=subprocess.DEVNULL)
