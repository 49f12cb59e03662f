"""The mount through which a sandbox sees its project, and the folders behind it."""

import hashlib
import itertools
import os
import threading
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from hitch.containers.layers import COPIES, Slot
from hitch.containers.sandbox import copy, overlay
from hitch.containers.scrap import scrap
from hitch.containers.spec import Mount
from hitch.launcher.projects import Project, Refused
from hitch.places import LAYERS, LAYERS_VOLUME
from hitch.policy.schema import View

# The kernel leaves files of root's in an overlay's work folder, and clears them at the next mount.
# So these folders are numbered and used again, not removed.
_WORK = LAYERS / "work"


@dataclass(frozen=True)
class Views:
    volume_on_engine: Path

    def mount(self, project: Project, slot: Slot, claimed: Path, generation: str | None) -> Mount:
        store = project.store
        for folder in (slot.top, slot.mask, slot.upper, store.output, claimed):
            folder.mkdir(parents=True, exist_ok=True)
        if generation:
            slot.generation_link.symlink_to(generation)
        if project.view is View.COPY:
            return copy(self.on_engine(claimed))
        path = Path(project.path)
        slot.project_link.symlink_to(self.on_engine(path) if LAYERS in path.parents else path)
        installed = [store.dependencies(generation)] if generation else []
        lower = [self.on_engine(layer) for layer in (slot.top, *installed, store.output, slot.mask)]
        lower.append(f"{self.on_engine(slot.folder)}/{slot.project_link.name}")
        return overlay(lower, self.on_engine(slot.upper), self.on_engine(claimed))

    def on_engine(self, folder: Path) -> str:
        # The bridge can write to this volume, and the engine would follow a link out of it.
        if folder.resolve() != folder:
            raise Refused(f"{folder} is not a real folder")
        return str(self.volume_on_engine / folder.relative_to(LAYERS_VOLUME))


class Claims:
    """Folders that outlive a sandbox, and serve only one at a time: work folders and copies."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._claimed: set[Path] = set()
        self._copies: dict[Project, set[Path]] = {}

    def claim(self, project: Project) -> Path:
        with self._lock:
            folder = next(each for each in _candidates(project) if each not in self._claimed)
            self._claimed.add(folder)
            if project.view is View.COPY:
                self._copies.setdefault(project, set()).add(folder)
            return folder

    def release(self, folder: Path) -> None:
        with self._lock:
            self._claimed.discard(folder)

    def drop_copies(self, project: Project) -> None:
        with self._lock:
            idle = self._copies.get(project, set()) - self._claimed
            self._claimed |= idle
        scrap(*idle)
        with self._lock:
            self._claimed -= idle


def _candidates(project: Project) -> Iterable[Path]:
    for number in itertools.count():
        if project.view is View.COPY:
            yield COPIES / hashlib.sha256(os.fsencode(f"{number}:{project.path}")).hexdigest()[:16]
        else:
            yield _WORK / str(number)
