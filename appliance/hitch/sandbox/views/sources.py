"""The layers as an overlay would show them, one folder at a time, for a view that is a copy."""

import os
import shutil
import stat
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

from hitch.sandbox.views.manifest import Stamp, stamp
from hitch.sandbox.views.tree import entered
from hitch.workspace.paths import MAX_DEPTH
from hitch.workspace.root import Kind, Root, look, open_regular
from hitch.workspace.survey import SETTLED_NS, Survey, join

_PACKS = ".git/objects/pack"


@dataclass
class Source:
    """The topmost layer's entry of one name. A folder merges with those below it."""

    status: os.stat_result
    folder: int
    merged: list[int] = field(default_factory=list)
    is_covered: bool = False


@dataclass(frozen=True)
class Level:
    """One folder, held open in each layer that has it."""

    survey: Survey | None
    path: str
    layers: list[int]
    project: int | None
    settled_ns: int

    def sources(self) -> dict[str, Source]:
        """Of the project, only what the survey permits."""
        entries = [(layer, name) for layer in self.layers for name in os.listdir(layer)]
        if self.survey and self.project is not None:
            names, kind = self.survey.folders.get(self.path, ()), self.survey.kind
            shown = (name for name in names if kind(join(self.path, name)) is not Kind.MISSING)
            entries += [(self.project, name) for name in shown]
        found: dict[str, Source] = {}
        for folder, name in entries:
            if status := look(folder, name):
                source = found.setdefault(name, Source(status, folder))
                source.is_covered |= not stat.S_ISDIR(status.st_mode)
                if not source.is_covered:
                    source.merged.append(folder)
        is_deepest = self.path.count("/") >= MAX_DEPTH
        return {
            name: source
            for name, source in found.items()
            if not is_deepest and Kind.of(source.status) is not Kind.SPECIAL
        }

    def stamp(self, source: Source) -> Stamp | None:
        """None while it is too recently changed for its times to be trusted."""
        if self.path == _PACKS:
            # Each is named for its content, and every new link to it moves its change time.
            return (*stamp(source.status)[:-1], 0)
        return stamp(source.status) if source.status.st_ctime_ns < self.settled_ns else None

    @contextmanager
    def below(self, name: str, source: Source) -> Iterator[Self]:
        with ExitStack() as stack:
            inner = {f: stack.enter_context(entered(f, name)) for f in source.merged}
            own = None if self.project is None else inner.pop(self.project, None)
            yield replace(self, path=join(self.path, name), layers=[*inner.values()], project=own)


@contextmanager
def top_level(survey: Survey | None, layers: Sequence[Path]) -> Iterator[Level]:
    with ExitStack() as stack:
        roots = [stack.enter_context(closing(Root(str(layer)))).descriptor for layer in layers]
        project = stack.enter_context(survey.project.folder()) if survey else None
        yield Level(survey, "", roots, project, time.time_ns() - SETTLED_NS)


def copy_entry(source: int, target: int, name: str, status: os.stat_result) -> Stamp:
    """Of a file or a symlink, through no symlink and over nothing. Gives the copy's stamp."""
    if stat.S_ISLNK(status.st_mode):
        os.symlink(os.readlink(name, dir_fd=source), name, dir_fd=target)
    else:
        _copy_file(source, target, name, status)
    return stamp(os.lstat(name, dir_fd=target))


def _copy_file(source: int, target: int, name: str, status: os.stat_result) -> None:
    with open_regular(source, name) as original:
        descriptor = os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=target)
        with os.fdopen(descriptor, "wb") as copy:
            shutil.copyfileobj(original, copy)
            copy.flush()
            os.fchmod(descriptor, status.st_mode & 0o777)
            os.utime(descriptor, ns=(status.st_atime_ns, status.st_mtime_ns))
