"""Updates a source file under a running command, as an editor does that saves in place.

Some watchers, such as `node --watch` and `tail -f`, follow the file and not its name. They would
miss every change after one that renamed a new file over it.
"""

import os
import stat

from hitch.snapshots.disk import require_room
from hitch.workspace.root import open_regular

MAX_REWRITTEN_BYTES = 1024 * 1024


def rewrite_in_place(
    source: int, name: str, status: os.stat_result, target: int, present: os.stat_result
) -> bool:
    """Writes the file `name` of `source` over that of `target`. Returns False if it does not suit.

    A program may be running from a script or a binary file, or have it mapped, so those do not.
    """
    if not (_suits(status) and _suits(present)):
        return False
    with open_regular(source, name) as original:
        content = original.read(MAX_REWRITTEN_BYTES)
    if b"\0" in content:
        return False
    require_room(target, len(content))
    file = os.open(name, os.O_WRONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=target)
    try:
        if not os.path.samestat(os.fstat(file), present):
            return False
        # It is not emptied first, so that a reader never finds it empty.
        is_whole = os.write(file, content) == len(content)
        os.ftruncate(file, len(content))
        os.fchmod(file, status.st_mode & 0o777)
        os.utime(file, ns=(status.st_mtime_ns, status.st_mtime_ns))
    finally:
        os.close(file)
    return is_whole


def _suits(status: os.stat_result) -> bool:
    is_plain = stat.S_ISREG(status.st_mode) and status.st_mode & 0o711 == 0o600
    return is_plain and status.st_nlink == 1 and status.st_size <= MAX_REWRITTEN_BYTES
