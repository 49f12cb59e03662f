"""Reads several folders as one. An entry hides those of the same name in the layers below it.

Folders merge. Some layers hold what commands wrote, so no symlink is followed.
"""

import os
import stat
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Protocol, Self

from hitch.snapshots.snapshot import SnapshotFile
from hitch.snapshots.tree import open_subfolder
from hitch.workspace.changeset import PathState
from hitch.workspace.root import FOLDER_FLAGS, FileKind, stat_entry

# Past this many paths, a whole copy is compared instead.
MAX_PATHS = 50_000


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


class LayeredCopy(Protocol):
    """A tree that is kept equal to some layers: a folder here, or one in a pod."""

    def mark_stale(self, paths: Iterable[str]) -> None:
        """Says where the layers have changed. Any thread may call it."""

    def reset(self, stack: LayerStack) -> None:
        """Makes it equal to the layers. No command may be running in it."""

    def send(self, stack: LayerStack, frozen: Set[str], is_new_start: bool = False) -> None:
        """Brings in the layers' changes while a command runs, except at and below `frozen`.

        With `is_new_start`, the command counts as having started from these files.
        """


class StalePaths:
    """The paths at which the layers may differ from what a copy was last given."""

    def __init__(self) -> None:
        self._paths = {""}
        self._layers: Sequence[Layer] = ()
        self._lock = threading.Lock()

    def __bool__(self) -> bool:
        return bool(self._paths)

    def add(self, paths: Iterable[str]) -> None:
        with self._lock:
            self._paths.update(paths)
            if len(self._paths) > MAX_PATHS:
                self._paths = {""}

    def switch_to(self, layers: Sequence[Layer]) -> None:
        for layer in {*self._layers} ^ {*layers}:
            self.add(layer.roots)
        self._layers = layers

    @contextmanager
    def take(self) -> Iterator[set[str]]:
        """Yields them all. They stay stale if the block fails."""
        with self._lock:
            paths, self._paths = self._paths, set()
        try:
            yield paths
        except BaseException:
            self.add(paths)
            raise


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
