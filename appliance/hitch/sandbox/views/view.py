"""The two views behind one interface. Both show the same layers, and give the same effects."""

import os
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from hitch.sandbox.effects import Effect, read_upper
from hitch.sandbox.lease import Leased
from hitch.sandbox.views import mask
from hitch.sandbox.views.copy import Copy
from hitch.workspace.paths import WorkspacePath
from hitch.workspace.root import Root, look
from hitch.workspace.survey import Survey


class OpenView(Protocol):
    # Where a command's writes go, and the size of what was there before it.
    written: Root
    bytes_before: int

    def effects(self) -> list[Effect]: ...


@dataclass
class Overlay:
    written: Root
    bytes_before: int = 0

    def effects(self) -> list[Effect]:
        return read_upper(self.written)


@contextmanager
def opened(sandbox: Leased, survey: Survey | None, layers: Sequence[Path]) -> Iterator[OpenView]:
    """`layers` lie on the project, topmost first. An overlay has them mounted already.

    With no survey there is only `layers`, which only a copy can show.
    """
    with closing(Root(str(sandbox.copy or sandbox.slot.upper))) as written:
        if sandbox.copy:
            yield Copy(written, survey, layers)
        else:
            assert survey
            mask.hide(sandbox.slot, survey)
            yield Overlay(written)


def finds_other_spellings(project: WorkspacePath) -> bool:
    """Whether its file system ignores case. A whiteout hides `.env` there, but not `.ENV`."""
    with project.folder() as folder:
        names = set(os.listdir(folder))
        others = (name.swapcase() for name in names if name.isascii())
        other = next((name for name in others if name not in names), None)
        # With no name to try, nothing is proved either way.
        return other is None or look(folder, other) is not None
