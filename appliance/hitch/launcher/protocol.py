"""What the bridge and the launcher say to each other, and the layout of their volumes."""

import hashlib
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from pydantic import Field

from hitch.common.locations import COPIES, HAS_ENGINE, LAUNCHER, LAYERS
from hitch.common.values import Omissible, Value
from hitch.policy.schema import SandboxPolicy

# A socket's path holds about 100 bytes, and a state folder's may be longer. So with no engine the
# process works in LAYERS, and the path is relative.
SOCKET = (LAUNCHER if HAS_ENGINE else LAUNCHER.relative_to(LAYERS)) / "launcher.sock"
SLOTS = LAUNCHER / "slots"
# The working copy of `hitch env build`. No lease can name it.
BUILD_COPY = COPIES / "build"
# Python sessions hold a working copy each, and do not count as running commands.
SESSION_COPIES = 4
STORES = LAYERS / "projects"
# For the bridge's large temporary folders. Emptied at each start.
SCRATCH = LAYERS / "scratch"
# A project of dummy files, with which the bridge proves the isolation.
PROBE = LAYERS / "probe"
# What version 0.1 kept in the layers volume for its sandboxes. The bridge removes it.
OBSOLETE = tuple(LAYERS / name for name in ("slots", "copies", "work", "launcher.sock"))

MAX_MESSAGE_BYTES = 64 * 1024
# The bridge sends this to end a command, and the launcher sends it back when the container is dead.
KILL = b"kill\n"
# A node may have to pull the images first.
POD_START_SECONDS = 300
# Why there is no sandbox while the first `hitch up` is still building.
IMAGE_NOT_BUILT = "its image is not built yet. `hitch up` builds it, in a few minutes"

_NAME = r"^[0-9a-f]{16}$"
HexName = Annotated[str, Field(pattern=_NAME)]


def list_copies(limits: SandboxPolicy) -> list[Path]:
    """Returns the working copies' folders, as the bridge sees them. The index is a copy's number.

    Once the launcher answers, each exists and belongs to the owner.
    """
    return [COPIES / str(number) for number in range(limits.running + SESSION_COPIES)]


def list_copy_names(limits: SandboxPolicy) -> list[str]:
    """Returns the name of each folder in `COPIES`, with the one for builds."""
    return [folder.name for folder in (*list_copies(limits), BUILD_COPY)]


class LeaseRequest(Value):
    """All that the bridge may choose: never an image, a path or a flag."""

    copy_number: int = Field(ge=0, strict=True)
    # The build whose environment it gets. The owner has stored that on the engine.
    environment: Omissible[HexName] = None
    # The slot of a leased sandbox, whose loopback the new one gets in place of its own.
    loopback_of: Omissible[HexName] = None


class Lease(Value):
    """One sandbox, which the bridge holds for as long as the connection stays open.

    The message carries a descriptor of the slot's request file, which the bridge cannot open.
    """

    slot: HexName


class PreviewRequest(Value):
    """Asks for a browser on the loopback of a leased sandbox. Nothing else can be chosen."""

    loopback_of: HexName


class DisplayRequest(Value):
    """Asks for an X server on the loopback of a leased sandbox. Nothing else can be chosen."""

    display_for: HexName


class PreviewLease(Value):
    """A browser or a display. It lasts until the connection closes or that sandbox's lease ends."""

    slot: HexName


class ActivityRequest(Value):
    """Asks what runs in a leased sandbox. Nothing else can be chosen."""

    activity_of: HexName


class SandboxActivity(Value):
    # Each is a process id and a name, as the sandbox sees them.
    processes: tuple[str, ...]
    process_count: int
    # The TCP ports that listen on its loopback.
    ports: tuple[int, ...]


class PodRequest(Value):
    """All that the bridge may choose of a pod: never an image, a path or a flag."""

    # The build whose dependencies and environment it gets, if the owner has pushed them.
    build: HexName | None
    needs_environment: bool
    has_services: bool


class PodLease(Value):
    """One pod, until the connection closes. After this line, the connection leads to its agent."""

    slot: HexName
    # Whether they came from the node's cache of images, and so need not be sent.
    has_dependencies: bool


class KillRequest(Value):
    """Asks to kill the command of a leased pod."""

    kill: HexName


class PolicyRequest(Value):
    """Asks whether the namespace still denies all traffic to and from a leased pod."""

    policy_for: HexName


class LossRequest(Value):
    """Asks why the stream of a leased pod has ended. The answer is a `LaunchDenial`."""

    loss_of: HexName


class Confirmation(Value):
    """Answers a `KillRequest` or a `PolicyRequest`."""


class LaunchDenial(Value):
    problem: str


@dataclass(frozen=True)
class Slot:
    """The folder of one container, in the launcher's volume."""

    name: str

    @property
    def folder(self) -> Path:
        return SLOTS / self.name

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
    def builds(self) -> Path:
        """A folder for each build of the dependencies, and the link `current` to one of them."""
        return self.folder / "dependencies"

    def current_build_name(self) -> str | None:
        """Returns the name of the current dependency build, if there is one."""
        try:
            name = os.readlink(self.builds / "current")
        except FileNotFoundError:
            return None
        return name if re.fullmatch(_NAME, name) else None

    def dependencies(self, build_name: str) -> Path:
        """Returns a build's layer, which has each installed folder at its place in the project."""
        return self.builds / build_name / "layer"


FIFOS = ("go", "stdin", "stdout", "stderr", "status", "git-trace")
