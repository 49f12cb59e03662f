"""Gives bubblewrap this machine's files, for a test that runs a program in a namespace."""

from pathlib import Path

# The engine mounts and unmounts here all the time, and bubblewrap fails if a mount goes meanwhile.
_ENGINES = {Path("/var/lib/docker"), Path("/run/docker"), Path("/run/containerd")}


def bind_machine(folder=Path("/")):
    """Returns arguments like `--dev-bind / /`, but without the engine's own folders."""
    words = []
    for entry in sorted({*folder.iterdir()} - _ENGINES):
        if entry.is_symlink():
            words += ["--symlink", entry.readlink(), entry]
        elif any(entry in each.parents for each in _ENGINES):
            words += ["--dir", entry, *bind_machine(entry)]
        else:
            words += ["--dev-bind-try", entry, entry]
    return [*map(str, words)]
