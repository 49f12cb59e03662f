"""The files through which the command line finds and controls the engine-less process."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from hitch.common.values import Value
from hitch.policy.settings import Settings


class NativeProcessRecord(Value):
    """Describes the last process that was started. Only the lock tells whether it still runs."""

    version: Literal[1] = 1
    pid: int
    port: int
    settings: Settings
    # A digest of all that it was started from, so that `hitch up` knows whether to replace it.
    digest: str


@dataclass(frozen=True)
class NativeFolder:
    path: Path

    @property
    def record(self) -> Path:
        return self.path / "record.json"

    @property
    def lock(self) -> Path:
        """Held for as long as the process lives. The kernel lets go however it ends."""
        return self.path / "lock"

    @property
    def owner_port(self) -> Path:
        """Written by the process, and only once the port is its own."""
        return self.path / "owner-port"

    @property
    def log(self) -> Path:
        return self.path / "log"

    @property
    def state(self) -> Path:
        return self.path / "state"

    @property
    def layers(self) -> Path:
        return self.path / "layers"
