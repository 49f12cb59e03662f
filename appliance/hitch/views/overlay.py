"""The overlay view: the project itself, under a mask in which a whiteout hides each secret."""

import os
import stat
from pathlib import Path

from hitch.views.file_changes import FileChange, folders_above, read_upper
from hitch.workspace.paths import WorkspacePath
from hitch.workspace.root import Root, stat_entry
from hitch.workspace.scanning import Scan


class OverlayView:
    # The upper layer starts empty.
    bytes_before = 0

    def __init__(self, upper: Root, mask: Path, scan: Scan) -> None:
        """Fills in the mask of an overlay that is mounted, but has not been read yet."""
        self._upper = upper
        _write_mask(mask, scan)

    def read_changes(self) -> list[FileChange]:
        return read_upper(self._upper)


def _write_mask(mask: Path, scan: Scan) -> None:
    hidden = scan.hidden
    folders = folders_above(hidden)
    for folder in folders:
        os.mkdir(mask / folder)
    for path in hidden:
        os.mknod(mask / path, stat.S_IFCHR, 0)
    # The topmost layer that has a folder gives the view that folder's mode and times.
    project = scan.project
    for folder in reversed(folders):
        if real := project.root.lstat((*project.parts, *folder.split("/"))):
            os.utime(mask / folder, ns=(real.st_atime_ns, real.st_mtime_ns))
            os.chmod(mask / folder, stat.S_IMODE(real.st_mode))


def ignores_case(project: WorkspacePath) -> bool:
    """Returns whether the file system ignores case. A whiteout then hides `.env`, not `.ENV`."""
    with project.folder() as folder:
        names = set(os.listdir(folder))
        others = (name.swapcase() for name in names if name.isascii())
        other = next((name for name in others if name not in names), None)
        # With no name to try, nothing is proved either way.
        return other is None or stat_entry(folder, other) is not None
