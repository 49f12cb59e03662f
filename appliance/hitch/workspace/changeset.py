"""The value types of a changeset, and the functions that read them from disk. Nothing here writes.

A `Change` is what a patch, a command or an undo proposes for one path. A `JournalStep` is the same
change as the gate records it, with the state of the path before and after.
"""

import errno
import hashlib
import io
import os
import stat
from collections.abc import Callable, Container, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from enum import Flag, auto
from typing import Annotated, BinaryIO, Self, cast

from pydantic import Field

from hitch.workspace.paths import WorkspacePath
from hitch.workspace.root import FileKind, Root

# The limit for one file's extended attributes. A file with more is overwritten in place.
MAX_XATTR_BYTES = 64 * 1024

# These describe the old content, and the kernel drops or renews them at any write.
_CONTENT_XATTRS = ("security.capability", "security.ima", "security.evm")


@dataclass(frozen=True)
class FileContent:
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
        status = path.stat() if path.kind is FileKind.FILE else None
        return cls.holding(data, status.st_mode & 0o777) if status else cls.holding(data)


@dataclass(frozen=True)
class LinkContent:
    target: str
    # An undo is restoring the owner's own link, so it may lead anywhere.
    is_restored: bool = False


@dataclass(frozen=True)
class FolderContent:
    mode: int = 0o755


Content = FileContent | LinkContent | FolderContent
# Paths that count as missing: see `letter_case.find_aliases`.
Aliases = Container[tuple[str, ...]]


_KINDS: dict[type, FileKind] = {
    FileContent: FileKind.FILE,
    LinkContent: FileKind.LINK,
    FolderContent: FileKind.DIR,
}


class Override(Flag):
    """The checks that a change may skip, on the owner's authority. None of them lifts a denial."""

    NONE = 0
    TIER = auto()
    PROTECTION = auto()
    INSTALLED = auto()
    ALL = TIER | PROTECTION | INSTALLED


@dataclass(frozen=True)
class FileAttributes:
    """A file's owner, group and extended attributes, which a write must not lose.

    ACLs and SELinux labels are extended attributes too.
    """

    uid: int
    gid: int
    # Values in hexadecimal, by name. None if they cannot be read.
    xattrs: dict[str, str] | None
    links: int = field(default=1, compare=False)


@dataclass(frozen=True)
class PathState:
    """What is at one path. `sha256` is the hash of a file's bytes or of a symlink's target."""

    kind: FileKind
    sha256: str = ""
    mode: int = 0
    mtime_ns: int | None = field(default=None, compare=False)
    # Left out of a stored approval, whose digest covers only what the owner is shown.
    attributes: Annotated[FileAttributes | None, Field(exclude=True)] = field(
        default=None, compare=False
    )


MISSING = PathState(FileKind.MISSING)


@dataclass(frozen=True)
class Change:
    """The new content of one path.

    Missing folders above `path` are made. A folder is removed only once it is empty.
    """

    path: WorkspacePath
    # None removes what is there.
    after: Content | None
    # The hash of the file that this change was computed from. Any other content is a conflict.
    basis_sha256: str | None = None
    waived: Override = Override.NONE
    # The old path of a moved file, whose attributes it keeps.
    moved_from: WorkspacePath | None = None
    # What a deleted file or folder had, for an undo that brings it back.
    attributes: FileAttributes | None = None

    @property
    def kind(self) -> FileKind:
        """Returns the kind of entry that will be at `path`."""
        return _KINDS.get(type(self.after), FileKind.MISSING)

    def is_based_on(self, state: PathState) -> bool:
        return self.basis_sha256 in (None, state.sha256)


@dataclass(frozen=True)
class JournalStep:
    """The state of one path before and after a change."""

    parts: tuple[str, ...]
    before: PathState
    after: PathState

    @property
    def path(self) -> str:
        return "/".join(self.parts)

    @property
    def needs_removal(self) -> bool:
        """Returns whether the old entry must be removed first. A rename replaces no folder."""
        kinds = (self.before.kind, self.after.kind)
        return self.before != MISSING and (self.after == MISSING or FileKind.DIR in kinds)

    @property
    def attributes(self) -> FileAttributes | None:
        """Returns what the new file or folder must have: by default, what the old one had."""
        is_replaced = self.before.kind is self.after.kind
        return self.after.attributes or (self.before.attributes if is_replaced else None)


def build_step(
    change: Change, store: Callable[[BinaryIO, int | None], str], aliases: Aliases
) -> JournalStep:
    """Reads both sides of a change, and returns them as a step.

    `store` saves a stream, given its size if that is known, and returns the SHA-256 of what it
    saved. So the step describes the saved bytes, even if a file changes meanwhile.
    """
    path = change.path
    before = read_state(path.root, path.parts, aliases)
    if before.sha256:
        old = open_content(path.root, path.parts, before.kind)
        before = replace(before, sha256=store(old, None))
    match content := change.after:
        case FileContent():
            sha256 = store(content.open(), content.size)
            after = PathState(FileKind.FILE, sha256, content.mode, content.mtime_ns)
        case LinkContent():
            target = os.fsencode(content.target)
            after = PathState(FileKind.LINK, store(io.BytesIO(target), len(target)))
        case FolderContent():
            after = PathState(FileKind.DIR, mode=content.mode)
        case None:
            after = MISSING
    return JournalStep(path.parts, before, replace(after, attributes=change.attributes))


def read_state(root: Root, parts: Sequence[str], aliases: Aliases = ()) -> PathState:
    """Reads and hashes what is at a path now, without following a symlink."""
    status = None if tuple(parts) in aliases else root.lstat(parts)
    kind = FileKind.of(status)
    if status is None or kind is FileKind.SPECIAL:
        return PathState(kind)
    mode = 0 if kind is FileKind.LINK else stat.S_IMODE(status.st_mode)
    if kind is FileKind.DIR:
        with suppress(PermissionError), root.folder(parts) as folder:
            return PathState(kind, mode=mode, attributes=read_attributes(folder))
        return PathState(kind, mode=mode)
    with open_content(root, parts, kind) as stream:
        attributes = read_attributes(stream.fileno()) if kind is FileKind.FILE else None
        return PathState(kind, hash_stream(stream), mode, attributes=attributes)


def open_content(root: Root, parts: Sequence[str], kind: FileKind) -> BinaryIO:
    """Opens a file's bytes, or a symlink's target, as a stream."""
    if kind is FileKind.FILE:
        return root.open(parts)
    with root.folder(parts[:-1]) as folder:
        return io.BytesIO(os.readlink(os.fsencode(parts[-1]), dir_fd=folder))


def hash_stream(stream: BinaryIO) -> str:
    return hashlib.file_digest(cast(io.BufferedReader, stream), "sha256").hexdigest()


def read_attributes(descriptor: int) -> FileAttributes:
    status = os.fstat(descriptor)
    return FileAttributes(status.st_uid, status.st_gid, _read_xattrs(descriptor), status.st_nlink)


def _read_xattrs(descriptor: int) -> dict[str, str] | None:
    if not hasattr(os, "listxattr"):  # Python has these calls on Linux only.
        return None
    try:
        names = [name for name in os.listxattr(descriptor) if name not in _CONTENT_XATTRS]
        values = {name: os.getxattr(descriptor, name) for name in names}
    except OSError as error:
        return {} if error.errno in (errno.ENOTSUP, errno.ENOSYS) else None
    if sum(len(name) + len(value) for name, value in values.items()) > MAX_XATTR_BYTES:
        return None
    return {name: value.hex() for name, value in values.items()}
