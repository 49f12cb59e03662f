"""Running hitch as an ordinary user from tests that run as root, which hides many faults."""

import os
import stat
import sys
from pathlib import Path

from hitch_cli.deploy.engine import socket_path
from support.mounts import bind_machine

# It has no passwd entry.
ORDINARY_UID = 1234


def give_to(uid, root):
    """Makes a tree the user's. What is theirs already is not touched, and so sends no event."""
    if uid == os.getuid():
        return
    for folder, folders, files in os.walk(root):
        for path in (os.path.join(folder, name) for name in (".", *folders, *files)):
            if os.lstat(path).st_uid != uid:
                os.lchown(path, uid, uid)


def command_as(uid, hitch, folder):
    """Returns the words that run `hitch` as the user, who is given `folder` and the engine."""
    if uid == os.getuid():
        return [hitch.program]
    give_to(uid, folder)
    hitch.environment["DOCKER_CONFIG"] = str(hitch.home / ".docker")
    ids = (f"--reuid={uid}", f"--regid={uid}", f"--groups={os.stat(socket_path()).st_gid}")
    needed = (sys.base_prefix, sys.prefix, hitch.program.parents[1], folder)
    # Not `scripts/hitch`, which would install an environment of the user's own.
    return [*_showing(needed), "setpriv", *ids, sys.executable, "-I", "-m", "hitch_cli"]


def _showing(folders):
    """Returns the words that let a program reach `folders` though they lie in root's home.

    In a mount namespace of its own, each closed folder above them is covered by an empty one.
    """
    covers, binds = {}, []
    for folder in map(Path, folders):
        closed = [each for each in folder.parents if not each.stat().st_mode & stat.S_IXOTH]
        if closed:
            covers[closed[-1]] = ("--tmpfs", closed[-1])
            between = [each for each in folder.parents if closed[-1] in each.parents]
            binds += [word for each in reversed(between) for word in ("--dir", each)]
            binds += ["--bind", folder, folder]
    words = [word for cover in covers.values() for word in cover]
    return ["bwrap", *bind_machine(), *words, *binds] if covers else []
