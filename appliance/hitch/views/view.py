"""MERGED: write one docstring for this file.

The layer above the project, in which a whiteout makes an entry not exist.

The two views behind one interface. Both show the same layers, and give the same effects.
"""

import os
import stat
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from hitch.launcher.protocol import Slot
from hitch.sandbox.backend import LeasedSandbox
from hitch.views.copy import CopyView
from hitch.views.file_changes import FileChange, read_upper
from hitch.workspace.paths import WorkspacePath
from hitch.workspace.root import Root, stat_entry
from hitch.workspace.scanning import Scan


def write_mask(slot: Slot, survey: Scan) -> None:
    hidden = survey.hidden
    folders = folders_above(hidden)
    for folder in folders:
        os.mkdir(slot.mask / folder)
    for path in hidden:
        os.mknod(slot.mask / path, stat.S_IFCHR, 0)
    # The topmost layer that has a folder lends the view its mode and times.
    project = survey.project
    for folder in reversed(folders):
        if real := project.root.look((*project.parts, *folder.split("/"))):
            os.utime(slot.mask / folder, ns=(real.st_atime_ns, real.st_mtime_ns))
            os.chmod(slot.mask / folder, stat.S_IMODE(real.st_mode))


def folders_above(paths: Iterable[str]) -> list[str]:
    """Each before those inside it."""
    found: set[str] = set()
    for path in paths:
        while (path := path.rpartition("/")[0]) and path not in found:
            found.add(path)
    return sorted(found)


class OpenView(Protocol):
    # Where a command's writes go, and the size of what was there before it.
    written: Root
    bytes_before: int

    def effects(self) -> list[FileChange]: ...


@dataclass
class OverlayView:
    written: Root
    bytes_before: int = 0

    def effects(self) -> list[FileChange]:
        return read_upper(self.written)


@contextmanager
def open_view(
    sandbox: LeasedSandbox, survey: Scan | None, layers: Sequence[Path]
) -> Iterator[OpenView]:
    """`layers` lie on the project, topmost first. An overlay has them mounted already.

    With no survey there is only `layers`, which only a copy can show.
    """
    with closing(Root(str(sandbox.copy or sandbox.slot.upper))) as written:
        if sandbox.copy:
            yield CopyView(written, survey, layers)
        else:
            assert survey
            write_mask(sandbox.slot, survey)
            yield OverlayView(written)


def ignores_case(project: WorkspacePath) -> bool:
    """Whether its file system ignores case. A whiteout hides `.env` there, but not `.ENV`."""
    with project.folder() as folder:
        names = set(os.listdir(folder))
        others = (name.swapcase() for name in names if name.isascii())
        other = next((name for name in others if name not in names), None)
        # With no name to try, nothing is proved either way.
        return other is None or stat_entry(folder, other) is not None
