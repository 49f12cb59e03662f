"""A changeset as the journal records it, and the system calls that carry it out."""

import errno
import hashlib
import io
import os
import shutil
import stat
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO, cast

from hitch.workspace.root import Kind, Root


@dataclass(frozen=True)
class State:
    """What is at one path. `sha256` is of a file's bytes or a symlink's target."""

    kind: Kind
    sha256: str = ""
    mode: int = 0
    mtime_ns: int | None = field(default=None, compare=False)


MISSING = State(Kind.MISSING)


@dataclass(frozen=True)
class Step:
    parts: tuple[str, ...]
    before: State
    after: State

    @property
    def path(self) -> str:
        return "/".join(self.parts)

    @property
    def clears_the_way(self) -> bool:
        """A rename replaces a file or a symlink at once. All else needs a removal first."""
        kinds = (self.before.kind, self.after.kind)
        return self.before != MISSING and (self.after == MISSING or Kind.DIR in kinds)


def open_content(root: Root, parts: Sequence[str], kind: Kind) -> BinaryIO:
    if kind is Kind.FILE:
        return root.open(parts)
    with root.folder(parts[:-1]) as folder:
        return io.BytesIO(os.readlink(os.fsencode(parts[-1]), dir_fd=folder))


def state_at(root: Root, parts: Sequence[str]) -> State:
    status = root.look(parts)
    kind = Kind.of(status)
    if status is None or kind is Kind.SPECIAL:
        return State(kind)
    mode = 0 if kind is Kind.LINK else stat.S_IMODE(status.st_mode)
    if kind is Kind.DIR:
        return State(kind, mode=mode)
    with open_content(root, parts, kind) as stream:
        return State(kind, digest(stream), mode)


def digest(stream: BinaryIO) -> str:
    return hashlib.file_digest(cast(io.BufferedReader, stream), "sha256").hexdigest()


class Writer:
    """Carries out the steps of one changeset, whose contents are in the folder `contents`."""

    def __init__(self, root: Root, change_id: str, contents: Path) -> None:
        self._root = root
        self._contents = contents
        self._staged_prefix = f".hitch-{change_id}-"

    def carry_out(self, steps: Sequence[Step]) -> None:
        """Write every new file beside its place first: a full disk then changes nothing."""
        steps = sorted(steps, key=lambda step: len(step.parts))
        new_folders = {step.parts for step in steps if step.after.kind is Kind.DIR}
        staged = {
            step.parts: self._stage(step, f"{self._staged_prefix}{number}", new_folders)
            for number, step in enumerate(steps)
            if step.after.sha256
        }
        for step in reversed(steps):
            if step.clears_the_way:
                self._remove(step)
        for step in steps:
            if step.after.kind is Kind.DIR:
                self._make_folder(step)
            elif step.after != MISSING:
                self._rename(staged[step.parts], step.parts)
        for descriptor in self._existing({step.parts[:-1] for step in steps}):
            os.fsync(descriptor)

    def take_back(self, steps: Sequence[Step]) -> None:
        """Undo as much as was carried out. What someone else has changed since is left alone."""
        self._sweep(steps)
        back = []
        restored: set[tuple[str, ...]] = set()
        for step in sorted(steps, key=lambda step: len(step.parts)):
            above = step.parts[:-1]
            if above not in restored and Kind.of(self._root.look(above)) is not Kind.DIR:
                continue  # Its folder is gone, and is not ours to bring back.
            now = state_at(self._root, step.parts)
            made_folder = now.kind is step.after.kind is Kind.DIR
            if now == step.after or made_folder or (now == MISSING and step.clears_the_way):
                back.append(Step(step.parts, now, step.before))
                if step.before.kind is Kind.DIR:
                    restored.add(step.parts)
        self.carry_out(back)

    def _stage(self, step: Step, name: str, new_folders: set[tuple[str, ...]]) -> tuple[str, ...]:
        place = step.parts[:-1]
        while place in new_folders:
            place = place[:-1]
        with self._root.folder(place) as folder:
            content = self._contents / step.after.sha256
            if step.after.kind is Kind.LINK:
                os.symlink(content.read_bytes(), name, dir_fd=folder)
            else:
                _write_file(folder, name, content, step.after)
        return (*place, name)

    def _remove(self, step: Step) -> None:
        with self._root.folder(step.parts[:-1]) as folder:
            try:
                remove = os.rmdir if step.before.kind is Kind.DIR else os.unlink
                remove(step.parts[-1], dir_fd=folder)
            except OSError as error:
                # A folder in which the owner has just put something stays.
                if error.errno != errno.ENOTEMPTY or step.after != MISSING:
                    raise

    def _make_folder(self, step: Step) -> None:
        """Under another name first, so that no crash leaves it in place with the wrong mode."""
        staged = (*step.parts[:-1], f"{self._staged_prefix}folder")
        with self._root.folder(staged[:-1]) as folder:
            os.mkdir(staged[-1], dir_fd=folder)
        with self._root.folder(staged) as folder:
            os.fchmod(folder, step.after.mode)
        self._rename(staged, step.parts)

    def _rename(self, old: Sequence[str], new: Sequence[str]) -> None:
        with self._root.folder(old[:-1]) as source, self._root.folder(new[:-1]) as target:
            os.rename(old[-1], new[-1], src_dir_fd=source, dst_dir_fd=target)

    def _sweep(self, steps: Sequence[Step]) -> None:
        above = {step.parts[:depth] for step in steps for depth in range(len(step.parts))}
        for folder in self._existing(above):
            for name in os.listdir(folder):
                if name.startswith(self._staged_prefix):
                    (os.rmdir if name.endswith("folder") else os.unlink)(name, dir_fd=folder)

    def _existing(self, folders: set[tuple[str, ...]]) -> Iterator[int]:
        for parts in folders:
            with suppress(FileNotFoundError, NotADirectoryError), self._root.folder(parts) as found:
                yield found


def _write_file(folder: int, name: str, content: Path, state: State) -> None:
    descriptor = os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=folder)
    with os.fdopen(descriptor, "wb") as target, content.open("rb") as source:
        shutil.copyfileobj(source, target)
        target.flush()
        os.fchmod(descriptor, state.mode)
        if state.mtime_ns is not None:
            os.utime(descriptor, ns=(state.mtime_ns, state.mtime_ns))
        os.fsync(descriptor)
