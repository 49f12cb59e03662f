"""Where a file of the host's lies in the workspace, by the kernel's own table of mounts.

Comparing paths would not do: Compose does not say where its file is, and a symlink or a second
mount gives one folder several paths.
"""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Self


@dataclass(frozen=True)
class Place:
    """A path from the top of its own file system, which no mount or symlink changes."""

    device: str
    path: PurePosixPath

    @property
    def parent(self) -> "Place":
        return Place(self.device, self.path.parent)

    def holds(self, other: "Place") -> bool:
        return self.device == other.device and other.path.is_relative_to(self.path)


@dataclass(frozen=True)
class Mounts:
    by_target: dict[PurePosixPath, Place]

    @classmethod
    def of_process(cls) -> Self:
        lines = Path("/proc/self/mountinfo").read_bytes().removesuffix(b"\n").split(b"\n")
        rows = (line.split(b" ")[2:5] for line in lines)
        return cls({_path(to): Place(device.decode(), _path(of)) for device, of, to in rows})

    def source(self, target: str) -> Place:
        return self.by_target[PurePosixPath(target)]

    def showing(self, place: Place, root: str) -> Iterator[str]:
        """Each path in `root` that shows `place`, or else a part of it."""
        for target, source in self.by_target.items():
            if not target.is_relative_to(root):
                continue
            if source.holds(place):
                yield str(target / place.path.relative_to(source.path))
            elif place.holds(source):
                yield str(target)


def _path(field: bytes) -> PurePosixPath:
    """The kernel writes white space and backslashes in octal."""
    plain = re.sub(rb"\\([0-7]{3})", lambda found: bytes([int(found[1], 8)]), field)
    return PurePosixPath(os.fsdecode(plain))
