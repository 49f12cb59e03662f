"""The layers volume, where the launcher and the bridge meet, and what they say to each other."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from pydantic import Field

from hitch.settings import LAYERS
from hitch.values import Value

SOCKET = LAYERS / "launcher.sock"
SLOTS = LAYERS / "slots"
# A project of dummy files, with which the bridge proves the isolation.
PROBE = LAYERS / "probe"

MAX_MESSAGE_BYTES = 64 * 1024
# The bridge sends this to end a command, and the launcher sends it back when the container is dead.
KILL = b"kill\n"


class LeaseRequest(Value):
    """All that the bridge may choose: never an image, a mount or a flag."""

    workspace: str
    project: tuple[str, ...] = Field(max_length=100)


class Lease(Value):
    """One sandbox, the bridge's for as long as the connection stays open."""

    slot: Annotated[str, Field(pattern=r"^[0-9a-f]{16}$")]
    project_inode: int


class Denial(Value):
    problem: str


@dataclass(frozen=True)
class Slot:
    """The folders of one sandbox."""

    name: str

    @property
    def folder(self) -> Path:
        return SLOTS / self.name

    @property
    def mask(self) -> Path:
        return self.folder / "mask"

    @property
    def upper(self) -> Path:
        return self.folder / "upper"

    @property
    def project_link(self) -> Path:
        """Stands for the project in the mount options, which cannot hold a comma or a colon."""
        return self.folder / "project"

    @property
    def io(self) -> Path:
        """The request, and the FIFOs named in `FIFOS`."""
        return self.folder / "io"


FIFOS = ("go", "stdin", "stdout", "stderr", "status")
