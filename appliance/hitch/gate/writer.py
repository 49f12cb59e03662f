"""The system calls that write files into a workspace. Only the gate may import this module.

Policy has been checked by now. Each `JournalStep` gives a path, as its `parts`, and its state
`before` and `after`: a kind, a mode, and the SHA-256 that names its bytes in the journal.
`step.attributes` are the owner, group and extended attributes that the new entry should have.

A file is *staged* under a temporary name, and then renamed into place. Every folder is opened
through `Root`, which follows no symlink, and every call is relative to that descriptor.
"""

import errno
import hashlib
import os
import shutil
import stat
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from hitch.workspace.changeset import (
    MISSING,
    FileAttributes,
    JournalStep,
    PathState,
    read_attributes,
    read_state,
)
from hitch.workspace.letter_case import find_aliases
from hitch.workspace.root import FileKind, Root

_BLOCK_BYTES = 1024 * 1024
_OVERWRITE_FLAGS = os.O_WRONLY | os.O_NOFOLLOW | os.O_NONBLOCK
_ACLS = ("system.posix_acl_access", "system.posix_acl_default")


class WorkspaceWriter:
    """Writes the steps of one changeset, whose file contents are in the folder `contents`."""

    def __init__(self, root: Root, change_id: str, contents: Path) -> None:
        self._root = root
        self._contents = contents
        self._staged_prefix = f".hitch-{change_id}-"
        # The paths that are overwritten instead of renamed over, to keep their attributes.
        self._in_place: set[tuple[str, ...]] = set()
        # By path, what could not be kept: "owner", "group", "extended attributes", "hard links".
        self.lost: dict[str, list[str]] = {}

    def write(self, steps: Sequence[JournalStep]) -> None:
        """Applies the steps. Every new file is staged first, so a full disk changes nothing."""
        steps = sorted(steps, key=lambda step: len(step.parts))
        new_folders = {step.parts for step in steps if step.after.kind is FileKind.DIR}
        staged = {
            step.parts: self._stage(step, f"{self._staged_prefix}{number}", new_folders)
            for number, step in enumerate(steps)
            if step.after.sha256
        }
        for step in reversed(steps):
            if step.needs_removal:
                self._remove(step)
        for step in steps:
            if step.after.kind is FileKind.DIR:
                self._make_folder(step)
            elif step.parts in self._in_place:
                self._overwrite(step, staged[step.parts])
            elif step.after != MISSING:
                self._rename(staged[step.parts], step.parts)
        for descriptor in self._open_existing({step.parts[:-1] for step in steps}):
            os.fsync(descriptor)

    def roll_back(self, steps: Sequence[JournalStep]) -> None:
        """Reverts the steps that were written, except where someone has changed a path since."""
        self._remove_staged(steps)
        aliases = find_aliases(self._root, (step.parts for step in steps))
        reversed_steps = []
        restored: set[tuple[str, ...]] = set()
        for step in sorted(steps, key=lambda step: len(step.parts)):
            above = step.parts[:-1]
            if above not in restored and FileKind.of(self._root.lstat(above)) is not FileKind.DIR:
                continue  # Its folder is gone, and is not ours to bring back.
            now = read_state(self._root, step.parts, aliases)
            made_folder = now.kind is step.after.kind is FileKind.DIR
            is_cleared = now == MISSING and step.needs_removal
            if now == step.after or made_folder or is_cleared or self._is_half_written(step, now):
                reversed_steps.append(JournalStep(step.parts, now, step.before))
                if step.before.kind is FileKind.DIR:
                    restored.add(step.parts)
        self.write(reversed_steps)

    def _stage(
        self, step: JournalStep, name: str, new_folders: set[tuple[str, ...]]
    ) -> tuple[str, ...]:
        """Writes the new content under a temporary name in the nearest existing folder."""
        place = step.parts[:-1]
        while place in new_folders:
            place = place[:-1]
        with self._root.folder(place) as folder:
            content = self._contents / step.after.sha256
            if step.after.kind is FileKind.LINK:
                os.symlink(content.read_bytes(), name, dir_fd=folder)
            else:
                lost = _write_file(folder, name, content, step)
                if lost and self._can_overwrite(step):
                    self._in_place.add(step.parts)
                elif lost := lost + ["hard links"] * _is_linked(step.attributes):
                    self.lost[step.path] = lost
        return (*place, name)

    def _can_overwrite(self, step: JournalStep) -> bool:
        """Returns whether the old file can be written in place, to keep its attributes.

        A hard link never is, because its other name may be outside the workspace.
        """
        old = step.before.attributes
        if step.before.kind is not FileKind.FILE or not old or old != step.attributes:
            return False
        if _is_linked(old) or (step.before.mode != step.after.mode and old.uid != os.geteuid()):
            return False
        with suppress(OSError), self._root.folder(step.parts[:-1]) as folder:
            os.close(os.open(step.parts[-1], _OVERWRITE_FLAGS, dir_fd=folder))
            return True
        return False

    def _overwrite(self, step: JournalStep, staged: tuple[str, ...]) -> None:
        """Writes into the old file, whose attributes this process cannot give to a new one.

        Unlike a rename this can stop halfway, so a marker in the journal tells a rollback.
        """
        self._marker(step).touch()
        with self._root.folder(step.parts[:-1]) as folder:
            # The staged copy has reserved the disk space until now.
            os.unlink(staged[-1], dir_fd=folder)
            descriptor = os.open(step.parts[-1], _OVERWRITE_FLAGS, dir_fd=folder)
        with os.fdopen(descriptor, "wb") as target:
            status = os.fstat(descriptor)
            if not stat.S_ISREG(status.st_mode) or status.st_nlink > 1:
                raise OSError(errno.EBUSY, f"{step.path} was replaced meanwhile")
            target.truncate(0)
            _copy(self._contents / step.after.sha256, target)
            # Only a file's owner may set its mode and time. A write clears set-user-ID anyway.
            if status.st_uid == os.geteuid():
                _set_mode_and_time(descriptor, step.after)
            os.fsync(descriptor)
        self._marker(step).unlink()

    def _marker(self, step: JournalStep) -> Path:
        return self._contents / f"overwriting-{hashlib.sha256(os.fsencode(step.path)).hexdigest()}"

    def _is_half_written(self, step: JournalStep, now: PathState) -> bool:
        """Returns whether an overwrite or its rollback was cut off, and nobody has edited since."""
        if now.kind is not FileKind.FILE or now == step.before or not self._marker(step).exists():
            return False
        for state in (step.after, step.before):
            with self._root.open(step.parts) as found:
                if _is_prefix(found, self._contents / state.sha256):
                    return True
        return False

    def _remove(self, step: JournalStep) -> None:
        with self._root.folder(step.parts[:-1]) as folder:
            try:
                remove = os.rmdir if step.before.kind is FileKind.DIR else os.unlink
                remove(step.parts[-1], dir_fd=folder)
            except OSError as error:
                # A folder in which the owner has just put something stays.
                if error.errno != errno.ENOTEMPTY or step.after != MISSING:
                    raise

    def _make_folder(self, step: JournalStep) -> None:
        """Makes a folder under a temporary name, so that no crash leaves it with the wrong mode."""
        staged = (*step.parts[:-1], f"{self._staged_prefix}folder")
        with self._root.folder(staged[:-1]) as folder:
            os.mkdir(staged[-1], step.after.mode & 0o777 | 0o700, dir_fd=folder)
        with self._root.folder(staged) as folder:
            mode = step.after.mode
            if not step.attributes:
                # Below a setgid folder it stays setgid, so that later files get the shared group.
                mode |= os.fstat(folder).st_mode & stat.S_ISGID
            elif lost := _copy_attributes(folder, step.attributes):
                self.lost[step.path] = lost
            # Only if needed: a chmod by someone outside the group clears setgid.
            if stat.S_IMODE(os.fstat(folder).st_mode) != mode:
                os.fchmod(folder, mode)
        self._rename(staged, step.parts)

    def _rename(self, old: Sequence[str], new: Sequence[str]) -> None:
        with self._root.folder(old[:-1]) as source, self._root.folder(new[:-1]) as target:
            os.rename(old[-1], new[-1], src_dir_fd=source, dst_dir_fd=target)

    def _remove_staged(self, steps: Sequence[JournalStep]) -> None:
        above = {step.parts[:depth] for step in steps for depth in range(len(step.parts))}
        for folder in self._open_existing(above):
            for name in os.listdir(folder):
                if name.startswith(self._staged_prefix):
                    (os.rmdir if name.endswith("folder") else os.unlink)(name, dir_fd=folder)

    def _open_existing(self, folders: set[tuple[str, ...]]) -> Iterator[int]:
        for parts in folders:
            with suppress(FileNotFoundError, NotADirectoryError), self._root.folder(parts) as found:
                yield found


def _write_file(folder: int, name: str, content: Path, step: JournalStep) -> list[str]:
    """Writes a new file, and names the attributes that it could not be given."""
    descriptor = os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=folder)
    with os.fdopen(descriptor, "wb") as target:
        _copy(content, target)
        lost = _copy_attributes(descriptor, step.attributes) if step.attributes else []
        _set_mode_and_time(descriptor, step.after)
        os.fsync(descriptor)
    return lost


def _copy(content: Path, target: BinaryIO) -> None:
    with content.open("rb") as source:
        shutil.copyfileobj(source, target)
    target.flush()


def _set_mode_and_time(descriptor: int, state: PathState) -> None:
    os.fchmod(descriptor, state.mode)
    if state.mtime_ns is not None:
        os.utime(descriptor, ns=(state.mtime_ns, state.mtime_ns))


def _copy_attributes(descriptor: int, wanted: FileAttributes) -> list[str]:
    """Gives a new file or folder as much of `wanted` as this process may, and names the rest."""
    found = read_attributes(descriptor)
    if found == wanted and wanted.xattrs is not None:
        return []
    # Two calls, since an ordinary user may change the group but never the owner.
    for ids in ((-1, wanted.gid), (wanted.uid, -1)):
        with suppress(OSError):
            os.fchown(descriptor, *ids)
    if wanted.xattrs is not None and found.xattrs is not None:
        _write_xattrs(descriptor, found.xattrs, wanted.xattrs)
    found = read_attributes(descriptor)
    kept = {
        "owner": found.uid == wanted.uid,
        "group": found.gid == wanted.gid,
        "extended attributes": wanted.xattrs is not None
        and wanted.xattrs.items() <= (found.xattrs or {}).items(),
    }
    return [name for name, is_kept in kept.items() if not is_kept]


def _write_xattrs(descriptor: int, found: dict[str, str], wanted: dict[str, str]) -> None:
    # An ACL that the new file inherited from its folder could widen access.
    for name in (found.keys() - wanted.keys()) & set(_ACLS):
        os.removexattr(descriptor, name)
    # ACLs last: one can take away the write permission that the others need.
    for name in sorted(wanted, key=lambda name: name in _ACLS):
        if found.get(name) != wanted[name]:
            try:
                os.setxattr(descriptor, name, bytes.fromhex(wanted[name]))
            except OSError as error:
                if error.errno in (errno.ENOSPC, errno.EDQUOT):
                    raise


def _is_linked(attributes: FileAttributes | None) -> bool:
    return attributes is not None and attributes.links > 1


def _is_prefix(stream: BinaryIO, file: Path) -> bool:
    with file.open("rb") as whole:
        while block := stream.read(_BLOCK_BYTES):
            if block != whole.read(len(block)):
                return False
    return True
