"""What the launcher needs from a back end, and the parts that the back ends share."""

import errno
import hashlib
import itertools
import os
import threading
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from hitch.common.files import remove_tree
from hitch.common.locations import LAYERS
from hitch.launcher.projects import MountedProject
from hitch.launcher.protocol import COPIES, Lease, Slot
from hitch.policy.schema import View

START_SECONDS = 20

# The kernel leaves root-owned files in an overlay's work folder, and clears them at the next mount.
# So these folders are numbered and used again, not removed.
_WORK = LAYERS / "work"


class LauncherBackend(Protocol):
    claims: "FolderClaims"

    def start(self, project: MountedProject) -> "StartedSandbox":
        """Returns a sandbox whose shell waits for its command. A failure leaves nothing behind."""

    def kill(self, sandbox: "StartedSandbox") -> None:
        """Returns once every process in the sandbox is dead. Its folders stay."""

    def remove(self, sandbox: "StartedSandbox") -> None:
        """Kills the sandbox, removes its slot, and releases the folder that it claimed."""


@dataclass(frozen=True)
class StartedSandbox:
    container: str
    slot: Slot
    # Its copy of the project, or its overlay's work folder.
    claimed: Path
    project_inode: int
    # The name of the dependency build that it was started with.
    generation: str | None

    def lease(self) -> Lease:
        return Lease(
            slot=self.slot.name,
            project_inode=self.project_inode,
            generation=self.generation,
            copy_name=self.claimed.name if self.claimed.parent == COPIES else None,
        )

    def is_waiting(self) -> bool:
        """Returns whether the sandbox's shell has opened its `go` FIFO."""
        try:
            os.close(os.open(self.slot.io / "go", os.O_WRONLY | os.O_NONBLOCK))
        except OSError as error:
            if error.errno not in (errno.ENXIO, errno.ENOENT):
                raise
            return False
        return True


class FolderClaims:
    """Hands out the work folders and copies, which outlive a sandbox but serve one at a time."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._claimed: set[Path] = set()
        self._copies: dict[MountedProject, set[Path]] = {}

    def claim(self, project: MountedProject) -> Path:
        with self._lock:
            folder = next(each for each in _list_candidates(project) if each not in self._claimed)
            self._claimed.add(folder)
            if project.view is View.COPY:
                self._copies.setdefault(project, set()).add(folder)
            return folder

    def release(self, folder: Path) -> None:
        with self._lock:
            self._claimed.discard(folder)

    def drop_copies(self, project: MountedProject) -> None:
        with self._lock:
            idle = self._copies.get(project, set()) - self._claimed
            self._claimed |= idle
        remove_tree(*idle)
        with self._lock:
            self._claimed -= idle


def _list_candidates(project: MountedProject) -> Iterable[Path]:
    for number in itertools.count():
        if project.view is View.COPY:
            yield COPIES / hashlib.sha256(os.fsencode(f"{number}:{project.path}")).hexdigest()[:16]
        else:
            yield _WORK / str(number)
