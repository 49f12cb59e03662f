"""Reads several folders as one. An entry hides those of the same name in the layers below it.

Folders merge. Some layers hold what commands wrote, so no symlink is followed.
"""

import os
import stat
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

from hitch.snapshots.snapshot import SnapshotFile
from hitch.snapshots.tree import open_subfolder
from hitch.workspace.changeset import PathState
from hitch.workspace.root import FOLDER_FLAGS, FileKind, stat_entry


class Layer(NamedTuple):
    folder: Path
    # The paths that it provides, with all below them. "" is the whole project.
    roots: frozenset[str] = frozenset({""})
    # Differs whenever the folder's content does, for a layer that does not report its changes.
    version: int = 0


@dataclass(frozen=True)
class LayerStack:
    # The topmost first.
    layers: Sequence[Layer]
    # The snapshot's manifest: what the owner's files hold, whichever layer covers them.
    originals: Mapping[str, Mapping[str, SnapshotFile]]

    def original(self, folder: str, name: str) -> PathState | None:
        file = self.originals.get(folder, {}).get(name)
        return file.state if file else None

    @contextmanager
    def open(self) -> Iterator["MergedFolder"]:
        with ExitStack() as stack:
            opened = []
            for layer in self.layers:
                with suppress(FileNotFoundError):  # The owner has just reset the dependencies.
                    opened.append(os.open(layer.folder, FOLDER_FLAGS))
                    stack.callback(os.close, opened[-1])
            yield MergedFolder(opened)


class LayerEntry(NamedTuple):
    status: os.stat_result
    # The open folders that hold it. Only a folder can be in more than one.
    holders: list[int]


@dataclass(frozen=True)
class MergedFolder:
    """One folder, held open in each layer that has it."""

    layers: Sequence[int]

    def names(self) -> set[str]:
        return {name for layer in self.layers for name in os.listdir(layer)}

    def find(self, name: str) -> LayerEntry | None:
        """Returns the entry that shows. A folder has the mode and time of its lowest layer."""
        found = None
        for layer in self.layers:
            if not (status := stat_entry(layer, name)):
                continue
            if stat.S_ISDIR(status.st_mode):
                found = LayerEntry(status, [*(found.holders if found else ()), layer])
            elif found or FileKind.of(status) is FileKind.SPECIAL:
                break  # In the build output, a special file marks a removal.
            else:
                return LayerEntry(status, [layer])
        return found

    @contextmanager
    def below(self, name: str, entry: LayerEntry) -> Iterator[Self]:
        with ExitStack() as stack:
            yield type(self)([stack.enter_context(open_subfolder(f, name)) for f in entry.holders])
