"""Which files changed while an agent ran. None that policy denies or git ignores."""

import os
from collections.abc import Iterator
from contextlib import suppress

from hitch.workspace.git.ignored import ignored
from hitch.workspace.git.screen import Screen
from hitch.workspace.registry import Workspace
from hitch.workspace.root import Kind
from hitch.workspace.survey import Surveyor

Stamps = dict[str, tuple[int, int, int]]


def stamps(workspace: Workspace) -> Stamps:
    return dict(_stamps(workspace))


def since(workspace: Workspace, before: Stamps) -> list[str]:
    after, screen = stamps(workspace), Screen(workspace.top())
    differing = {path for path, _ in before.items() ^ after.items()}
    # Screened again: a file that has been denied meanwhile would look like a deleted one.
    permitted = set(filter(screen.permits, differing))
    return sorted(permitted - ignored(workspace, workspace.top(), permitted))


def _stamps(workspace: Workspace) -> Iterator[tuple[str, tuple[int, int, int]]]:
    survey = Surveyor().survey(workspace.top())
    for path in survey.below(""):
        if survey.kind(path) is not Kind.DIR:
            with suppress(OSError):
                status = os.stat(path, dir_fd=workspace.root.descriptor, follow_symlinks=False)
                yield path, (status.st_ino, status.st_size, status.st_ctime_ns)
