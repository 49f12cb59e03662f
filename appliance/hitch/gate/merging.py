"""Merges two versions of a file that both come from a third. It writes to no workspace.

An undo, applying a draft and updating a draft all use this.
"""

import hashlib
import io
import os
import re
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import BinaryIO, Self

from hitch.common.files import write_atomically
from hitch.git.process import run_git
from hitch.workspace.changeset import (
    MISSING,
    Aliases,
    Content,
    FileContent,
    FolderContent,
    LinkContent,
    PathState,
    open_content,
    read_state,
)
from hitch.workspace.root import FileKind, Root

# A larger file is merged only if one side left it alone.
MAX_MERGED_BYTES = 16 * 2**20

# A file with a longer run of one marker's sign at the start of a line is not merged.
_MAX_MARKER_SIZE = 10_000
_MARKER_SIGNS = re.compile(rb"^[<=>]+", re.MULTILINE)


@dataclass(frozen=True)
class FileVersion:
    """What is or was at one path, with the way to its bytes."""

    state: PathState = MISSING
    open: Callable[[], BinaryIO] = field(default=io.BytesIO, compare=False)

    @classmethod
    def on_disk(cls, root: Root, parts: Sequence[str], aliases: Aliases = ()) -> Self:
        state = read_state(root, parts, aliases)
        return cls(state, partial(open_content, root, parts, state.kind))

    @classmethod
    def stored(cls, folder: Path, state: PathState) -> Self:
        """`folder` holds the bytes under their SHA-256."""
        return cls(state, lambda: (folder / state.sha256).open("rb"))

    @classmethod
    def holding(cls, data: bytes, kind: FileKind, mode: int) -> Self:
        return cls(
            PathState(kind, hashlib.sha256(data).hexdigest(), mode), lambda: io.BytesIO(data)
        )

    def is_same_as(self, other: "FileVersion") -> bool:
        """A file's mode counts too, except the bits that a copy does not keep."""
        one, two = self.state, other.state
        is_same_mode = one.kind is not FileKind.FILE or not (one.mode ^ two.mode) & 0o377
        return (one.kind, one.sha256) == (two.kind, two.sha256) and is_same_mode

    def without_folder(self) -> "FileVersion":
        """Returns it as git would see it, to which a folder is nothing by itself."""
        return FileVersion() if self.state.kind is FileKind.DIR else self

    def with_permissions_of(self, other: "FileVersion") -> "FileVersion":
        """Keeps only whether it is executable. Git knows no more of a mode, and resets the rest."""
        if not self.state.kind is other.state.kind is FileKind.FILE:
            return self
        mode = other.state.mode
        if (self.state.mode ^ mode) & 0o100:
            mode = mode & ~0o111 | ((mode & 0o444) >> 2 if self.state.mode & 0o100 else 0)
        return replace(self, state=replace(self.state, mode=mode))

    def store_in(self, folder: Path) -> None:
        """Keeps the bytes where `stored` finds them."""
        if self.state.sha256 and not (file := folder / self.state.sha256).exists():
            with self.open() as stream:
                write_atomically(file, stream.read())

    def read(self, limit: int) -> bytes | None:
        """Returns None if it is over `limit`, or the journal has dropped it for its size."""
        if not self.state.sha256:
            return b""
        try:
            with self.open() as stream:
                data = stream.read(limit + 1)
        except FileNotFoundError:
            return None
        return data if len(data) <= limit else None

    def as_content(self) -> Content | None:
        """Returns it for a `Change`. A file gets the current time, so that builds notice it."""
        if not self.state.sha256:
            return FolderContent(self.state.mode) if self.state.kind is FileKind.DIR else None
        with self.open() as stream:
            if self.state.kind is FileKind.LINK:
                return LinkContent(os.fsdecode(stream.read()))
            return FileContent(self.open, stream.seek(0, os.SEEK_END), self.state.mode)


@dataclass(frozen=True)
class MergeResult:
    # With conflicts it has git's markers, or is our version if the two cannot be merged by lines.
    version: FileVersion
    # Each names a hunk by our line numbers, or says why the whole file conflicts.
    conflicts: Sequence[str] = ()


def merge_versions(
    base: FileVersion,
    ours: FileVersion,
    theirs: FileVersion,
    *,
    names: tuple[str, str] = ("a", "b"),
) -> MergeResult:
    """Adds to `ours` what `theirs` has changed since `base`. `names` label the two in markers."""
    if theirs.is_same_as(base) or theirs.is_same_as(ours):
        return MergeResult(ours)
    if ours.is_same_as(base):
        return MergeResult(theirs)
    kinds = {ours.state.kind, theirs.state.kind}
    if FileKind.MISSING in kinds:
        return MergeResult(ours, ["deleted on one side, and changed on the other"])
    texts = [each.read(MAX_MERGED_BYTES) for each in (ours, base, theirs)]
    lines = [text for text in texts if text is not None and b"\0" not in text]
    # Longer than any in the file, so that no heading's underline passes for a marker.
    size = 7 + max((len(run) for text in lines for run in _MARKER_SIGNS.findall(text)), default=0)
    if kinds != {FileKind.FILE} or len(lines) < len(texts) or size > _MAX_MARKER_SIZE:
        return MergeResult(ours, ["changed on both sides, and cannot be merged by lines"])
    merged, hunks = _shorten_markers(_merge_lines(lines, names, size), size)
    mode = (ours if theirs.state.mode == base.state.mode else theirs).state.mode
    version = FileVersion.holding(merged, FileKind.FILE, mode)
    state = replace(version.state, attributes=ours.state.attributes)
    return MergeResult(replace(version, state=state), hunks)


def _merge_lines(texts: Sequence[bytes], names: tuple[str, str], marker_size: int) -> bytes:
    with tempfile.TemporaryDirectory(prefix="hitch-merge-") as folder:
        for number, text in enumerate(texts):
            Path(folder, str(number)).write_bytes(text)
        options = ("--stdout", f"--marker-size={marker_size}", "-L", names[0], "-L", "", "-L")
        # The exit code is the number of conflicts.
        return run_git(["merge-file", *options, names[1], "0", "1", "2"], folder, ok=range(128))


def _shorten_markers(merged: bytes, size: int) -> tuple[bytes, list[str]]:
    """Returns the text with git's usual markers, and the lines of each conflict."""
    lines, hunks, first, is_ours = io.BytesIO(merged).readlines(), [], 0, True
    number, pattern = 0, re.compile(rb"([<=>])\1{%d}" % (size - 1))
    for place, line in enumerate(lines):
        if not (marker := pattern.match(line)):
            number += is_ours
            continue
        lines[place] = line[size - 7 :]
        if marker[1] == b"<":
            first = number + 1
        elif marker[1] == b"=":
            hunks.append(f"lines {first}-{number}" if number > first else f"line {first}")
        is_ours = marker[1] != b"="
    return b"".join(lines), hunks
