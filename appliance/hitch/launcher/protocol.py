"""What the bridge and the launcher say to each other, and the layout of their shared volume."""

import hashlib
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from pydantic import Field

from hitch.common.locations import HAS_ENGINE, LAYERS
from hitch.common.values import Value
from hitch.policy.schema import View

# A socket's path holds about 100 bytes, and a state folder's may be longer. So with no engine the
# process works in LAYERS, and the path is relative.
SOCKET = (LAYERS if HAS_ENGINE else Path()) / "launcher.sock"
SLOTS = LAYERS / "slots"
# The folders of the copy view. Each serves one sandbox after another, all of one project.
COPIES = LAYERS / "copies"
STORES = LAYERS / "projects"
# For the bridge's large temporary folders. Emptied at each start.
SCRATCH = LAYERS / "scratch"
# A project of dummy files, with which the bridge proves the isolation.
PROBE = LAYERS / "probe"

MAX_MESSAGE_BYTES = 64 * 1024
# The bridge sends this to end a command, and the launcher sends it back when the container is dead.
KILL = b"kill\n"

_NAME = r"^[0-9a-f]{16}$"
HexName = Annotated[str, Field(pattern=_NAME)]


class LeaseRequest(Value):
    """All that the bridge may choose: never an image, a mount or a flag."""

    workspace: str
    project: tuple[str, ...] = Field(max_length=100)
    view: View = View.OVERLAY


class Lease(Value):
    """One sandbox, which the bridge holds for as long as the connection stays open."""

    slot: HexName
    project_inode: int
    # The name of the dependency build that it was started with.
    generation: HexName | None
    # Its folder in `COPIES`, in the copy view.
    copy_name: HexName | None


class PreviewRequest(Value):
    """Asks for a browser on the loopback of a leased sandbox. Nothing else can be chosen."""

    beside: HexName


class PreviewLease(Value):
    """A browser, which lasts until the connection closes or that sandbox's lease ends."""

    slot: HexName


class LaunchDenial(Value):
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
    def top(self) -> Path:
        """The layer for the filtered `.git`. Inside the mask, it would merge with the real one."""
        return self.folder / "top"

    @property
    def upper(self) -> Path:
        return self.folder / "upper"

    @property
    def project_link(self) -> Path:
        """Stands for the project in the mount options, which cannot hold a comma or a colon."""
        return self.folder / "project"

    @property
    def generation_link(self) -> Path:
        """Names the dependency build in use, so that it is not removed under a job."""
        return self.folder / "generation"

    @property
    def io(self) -> Path:
        """The request, and the FIFOs named in `FIFOS`."""
        return self.folder / "io"


@dataclass(frozen=True)
class ProjectStore:
    """What lasts from one command of a project to the next. The `1` is the layout's version."""

    # The project's absolute path.
    project: str

    @property
    def folder(self) -> Path:
        return STORES / "1" / hashlib.sha256(os.fsencode(self.project)).hexdigest()[:16]

    @property
    def output(self) -> Path:
        return self.folder / "output"

    @property
    def git(self) -> Path:
        return self.folder / "git"

    @property
    def generations(self) -> Path:
        """A folder for each build of the dependencies, and the link `current` to one of them."""
        return self.folder / "dependencies"

    def generation(self) -> str | None:
        """Returns the name of the current dependency build, if there is one."""
        try:
            name = os.readlink(self.generations / "current")
        except FileNotFoundError:
            return None
        return name if re.fullmatch(_NAME, name) else None

    def dependencies(self, generation: str) -> Path:
        """Returns a build's layer, which has each installed folder at its place in the project."""
        return self.generations / generation / "layer"


FIFOS = ("go", "stdin", "stdout", "stderr", "status", "git-trace")
