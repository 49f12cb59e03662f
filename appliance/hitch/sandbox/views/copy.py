"""The copy view: a folder that is made equal to the layers before a command, and compared after."""

import os
import stat
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

from hitch.sandbox.effects import Effect
from hitch.sandbox.views.manifest import (
    Copied,
    Manifest,
    Stamp,
    await_next_tick,
    differences,
    stamp,
)
from hitch.sandbox.views.sources import Level, Source, copy_entry, top_level
from hitch.sandbox.views.tree import entered, make_folder, remove
from hitch.workspace.root import Root, look
from hitch.workspace.survey import Survey


class Copy:
    def __init__(self, written: Root, survey: Survey | None, layers: Sequence[Path]) -> None:
        self.written = written
        self.bytes_before = 0
        self.manifest = _manifest(written.path)
        self._visited: set[str] = set()
        with top_level(survey, layers) as level:
            os.fchmod(written.descriptor, 0o755)
            self._sync(level, written.descriptor)
        for path in self.manifest.keys() - self._visited:
            del self.manifest[path]
        # So that nothing a command writes can have the change time of a file just copied.
        await_next_tick(written.descriptor)

    def effects(self) -> list[Effect]:
        return differences(self.written, self.manifest)

    def _sync(self, level: Level, target: int) -> None:
        self._visited.add(level.path)
        sources = level.sources()
        for name in set(os.listdir(target)) - sources.keys():
            remove(target, name)
        old, new = self.manifest.get(level.path, {}), dict[str, Copied | None]()
        for name, source in sources.items():
            self.bytes_before += source.status.st_blocks * 512
            try:
                if stat.S_ISDIR(source.status.st_mode):
                    make_folder(target, name, source.status.st_mode)
                    with level.below(name, source) as below, entered(target, name) as inner:
                        self._sync(below, inner)
                    new[name] = None
                else:
                    new[name] = _sync_file(target, name, source, level.stamp(source), old.get(name))
            except (FileNotFoundError, NotADirectoryError, PermissionError):
                remove(target, name)  # It has just gone, or the owner cannot read it either.
        self.manifest[level.path] = new


@lru_cache(maxsize=16)
def _manifest(copy: str) -> Manifest:
    """What is known of one copy. A file that it does not vouch for is copied again."""
    return {}


def _sync_file(
    target: int, name: str, source: Source, theirs: Stamp | None, old: Copied | None
) -> Copied:
    present = look(target, name)
    if theirs and old and present and old == Copied(theirs, stamp(present)):
        return old
    remove(target, name)
    return Copied(theirs, copy_entry(source.folder, target, name, source.status))
