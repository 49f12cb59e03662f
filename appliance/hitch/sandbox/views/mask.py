"""The layer above the project, in which a whiteout makes an entry not exist."""

import os
import stat
from collections.abc import Iterable

from hitch.containers.layers import Slot
from hitch.workspace.survey import Survey


def hide(slot: Slot, survey: Survey) -> None:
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
