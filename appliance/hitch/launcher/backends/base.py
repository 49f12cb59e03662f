"""What the launcher needs from a back end, and the parts that the back ends share."""

import errno
import os
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Protocol

from hitch.launcher.protocol import SandboxActivity, Slot

START_SECONDS = 20


class LaunchRefused(Exception):
    pass


class LauncherBackend(Protocol):
    def start(
        self, copy: int, environment: str | None, loopback_of: "StartedSandbox | None" = None
    ) -> "StartedSandbox":
        """Returns a sandbox whose shell waits for its command. A failure leaves nothing behind.

        The services of its environment are ready. With `loopback_of` it has none of its own, and
        shares that sandbox's loopback and nothing else. A back end that cannot do these things
        refuses.
        """

    def kill(self, sandbox: "StartedSandbox") -> None:
        """Returns once every process in the sandbox is dead, or raises OSError.

        Any thread may call it, also for a sandbox that is dead or has been removed.
        """

    def inspect(self, sandbox: "StartedSandbox") -> SandboxActivity:
        """Lists its processes and ports within a few seconds, or raises OSError."""

    def remove(self, sandbox: "StartedSandbox") -> None:
        """Kills the sandbox and removes its slot."""


@dataclass(frozen=True)
class StartedSandbox:
    container: str
    slot: Slot
    # The containers of its services.
    services: tuple[str, ...] = ()

    def is_waiting(self) -> bool:
        """Returns whether the sandbox's shell has opened its `go` FIFO."""
        if (go := self.open_go()) is not None:
            os.close(go)
        return go is not None

    def open_go(self) -> int | None:
        """Opens the `go` FIFO for writing. Returns None if the shell does not have it open."""
        try:
            return os.open(self.slot.io / "go", os.O_WRONLY | os.O_NONBLOCK)
        except OSError as error:
            # Under `sandbox.runtime`, a command can change a FIFO's mode.
            if error.errno not in (errno.ENXIO, errno.ENOENT, errno.EACCES):
                raise
            return None


def make_fifos(slot: Slot, names: Iterable[str]) -> None:
    slot.io.mkdir(parents=True)
    for name in names:
        os.mkfifo(slot.io / name, 0o600)
