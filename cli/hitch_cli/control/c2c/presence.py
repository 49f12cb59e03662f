"""Which sessions are alive. A lock dies with its process, where a pid could be reused."""

import fcntl
from pathlib import Path

from hitch_cli import locks


class Presence:
    def __init__(self, folder: Path, session: str) -> None:
        folder.mkdir(mode=0o700, exist_ok=True)
        self._folder = folder
        # The lock is taken before the file has its name, so that it is never swept away.
        new = folder / f".{session}"
        self._own = new.open("w")
        fcntl.flock(self._own, fcntl.LOCK_EX)
        new.rename(folder / session)
        for other in folder.glob("[!.]*"):
            if not self.is_alive(other.name):
                other.unlink(missing_ok=True)

    def is_alive(self, session: str) -> bool:
        return locks.is_held(self._folder / session)
