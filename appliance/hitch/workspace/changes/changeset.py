"""What a patch, a command or an undo proposes."""

import io
from collections.abc import Callable
from dataclasses import dataclass
from enum import Flag, auto
from typing import BinaryIO, Self

from hitch.workspace.changes.attributes import Attributes
from hitch.workspace.paths import WorkspacePath
from hitch.workspace.root import Kind


@dataclass(frozen=True)
class File:
    open: Callable[[], BinaryIO]
    size: int
    mode: int = 0o644
    # A command's files keep their times, or `make` would take them for newer than its output.
    mtime_ns: int | None = None

    @classmethod
    def holding(cls, data: bytes, mode: int = 0o644) -> Self:
        return cls(lambda: io.BytesIO(data), len(data), mode)

    @classmethod
    def replacing(cls, path: WorkspacePath, data: bytes) -> Self:
        """Returns a file that holds `data`, with the mode of the file at `path` if there is one."""
        status = path.stat() if path.kind is Kind.FILE else None
        return cls.holding(data, status.st_mode & 0o777) if status else cls.holding(data)


@dataclass(frozen=True)
class Link:
    target: str
    # It is the owner's own, coming back to its place, so it may lead anywhere.
    is_restored: bool = False


@dataclass(frozen=True)
class Folder:
    mode: int = 0o755


Content = File | Link | Folder


class Waiver(Flag):
    """Checks that only the owner's own act sets aside. None lifts a denial."""

    NONE = 0
    TIER = auto()
    PROTECTION = auto()
    INSTALLED = auto()
    ALL = TIER | PROTECTION | INSTALLED


@dataclass(frozen=True)
class Change:
    """Missing folders above `path` are made. A folder is removed only once it is empty."""

    path: WorkspacePath
    # None removes what is there.
    after: Content | None
    # Of the file that this change was worked out from. Any other content is a conflict.
    basis_sha256: str | None = None
    waived: Waiver = Waiver.NONE
    # The file whose attributes it takes along, if that is at another path.
    moved_from: WorkspacePath | None = None
    # What a deleted file or folder had, for an undo that brings it back.
    attributes: Attributes | None = None

    @property
    def kind(self) -> Kind:
        """What will be at `path`."""
        return _KINDS.get(type(self.after), Kind.MISSING)


_KINDS: dict[type, Kind] = {File: Kind.FILE, Link: Kind.LINK, Folder: Kind.DIR}
