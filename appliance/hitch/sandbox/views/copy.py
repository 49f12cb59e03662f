"""The copy view: a folder that is made equal to the layers before a command, and compared after."""

import os
import shutil
import stat
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path

from hitch.sandbox.effects import Effect, bounded, effect_at
from hitch.sandbox.views.tree import entered, make_folder, remove
from hitch.workspace.paths import MAX_DEPTH
from hitch.workspace.root import Kind, Root, look, open_regular
from hitch.workspace.survey import SETTLED_NS, Survey, join

# No command can set a change time, so a file with the same stamp has the same content.
Stamp = tuple[int, int, int, int, int]

_PACKS = ".git/objects/pack"


@dataclass(frozen=True, slots=True)
class _Copied:
    # None while the source is too recently changed for its times to be trusted.
    source: Stamp | None
    copy: Stamp


# By folder, then by name. A folder's own entry is None.
Manifest = dict[str, dict[str, _Copied | None]]


@dataclass
class _Source:
    """The topmost layer's entry of one name. A folder merges with those below it."""

    status: os.stat_result
    folder: int
    merged: list[int] = field(default_factory=list)
    is_covered: bool = False


class Copy:
    def __init__(self, written: Root, survey: Survey | None, layers: Sequence[Path]) -> None:
        self.written = written
        self.bytes_before = 0
        self._survey = survey
        self._settled_ns = time.time_ns() - SETTLED_NS
        self._manifest = _manifest(written.path)
        self._visited: set[str] = set()
        with ExitStack() as stack:
            roots = [stack.enter_context(closing(Root(str(layer)))) for layer in layers]
            project = stack.enter_context(survey.project.folder()) if survey else None
            os.fchmod(written.descriptor, 0o755)
            self._sync("", written.descriptor, [root.descriptor for root in roots], project)
        for path in self._manifest.keys() - self._visited:
            del self._manifest[path]
        _await_next_tick(written.descriptor)

    def effects(self) -> list[Effect]:
        return bounded(self._differences("", self.written.descriptor))

    def _sync(self, path: str, target: int, layers: list[int], project: int | None) -> None:
        self._visited.add(path)
        sources = self._sources(path, layers, project)
        for name in set(os.listdir(target)) - sources.keys():
            remove(target, name)
        old, new = self._manifest.get(path, {}), dict[str, _Copied | None]()
        for name, source in sources.items():
            self.bytes_before += source.status.st_blocks * 512
            try:
                if stat.S_ISDIR(source.status.st_mode):
                    self._sync_folder(join(path, name), target, source, project)
                    new[name] = None
                else:
                    stamp = self._source_stamp(path, source.status)
                    new[name] = _sync_file(target, name, source, stamp, old.get(name))
            except (FileNotFoundError, NotADirectoryError, PermissionError):
                remove(target, name)  # It has just gone, or the owner cannot read it either.
        self._manifest[path] = new

    def _sync_folder(self, path: str, target: int, source: _Source, project: int | None) -> None:
        name = path.rpartition("/")[2]
        make_folder(target, name, source.status.st_mode)
        with ExitStack() as stack:
            inner = {f: stack.enter_context(entered(f, name)) for f in source.merged}
            own = None if project is None else inner.pop(project, None)
            self._sync(path, stack.enter_context(entered(target, name)), [*inner.values()], own)

    def _sources(self, path: str, layers: list[int], project: int | None) -> dict[str, _Source]:
        """The entries that an overlay would show. Of the project, only what the survey permits."""
        entries = [(layer, name) for layer in layers for name in os.listdir(layer)]
        if self._survey and project is not None:
            names = self._survey.folders.get(path, ())
            kind = self._survey.kind
            entries += [(project, n) for n in names if kind(join(path, n)) is not Kind.MISSING]
        found: dict[str, _Source] = {}
        for folder, name in entries:
            if status := look(folder, name):
                source = found.setdefault(name, _Source(status, folder))
                source.is_covered |= not stat.S_ISDIR(status.st_mode)
                if not source.is_covered:
                    source.merged.append(folder)
        is_deepest = path.count("/") >= MAX_DEPTH
        return {
            name: source
            for name, source in found.items()
            if not is_deepest and Kind.of(source.status) is not Kind.SPECIAL
        }

    def _source_stamp(self, folder: str, status: os.stat_result) -> Stamp | None:
        if folder == _PACKS:
            # Each is named for its content, and every new link to it moves its change time.
            return (*_stamp(status)[:-1], 0)
        return _stamp(status) if status.st_ctime_ns < self._settled_ns else None

    def _differences(self, path: str, folder: int) -> Iterator[Effect]:
        """As in an upper layer, a folder comes before its entries, if any of them changed."""
        known, names = self._manifest.get(path, {}), os.listdir(folder)
        for name in known.keys() - set(names):
            yield Effect(join(path, name), Kind.MISSING)
        for name in names:
            status, copied = look(folder, name), known.get(name)
            if status and copied and copied.copy == _stamp(status):
                continue
            effect = effect_at(self.written, folder, join(path, name))
            if effect.kind is not Kind.DIR or path.count("/") >= MAX_DEPTH:
                yield effect
                continue
            with entered(folder, name) as inner:
                inside = self._differences(effect.path, inner)
                first = next(inside, None)
                if first or copied or name not in known:
                    yield effect
                if first:
                    yield first
                    yield from inside


@lru_cache(maxsize=16)
def _manifest(copy: str) -> Manifest:
    """What is known of one copy. A file that it does not vouch for is copied again."""
    return {}


def _sync_file(
    target: int, name: str, source: _Source, stamp: Stamp | None, old: _Copied | None
) -> _Copied:
    present = look(target, name)
    if stamp and old and present and old == _Copied(stamp, _stamp(present)):
        return old
    remove(target, name)
    if stat.S_ISLNK(source.status.st_mode):
        os.symlink(os.readlink(name, dir_fd=source.folder), name, dir_fd=target)
    else:
        _copy_file(source.folder, target, name, source.status)
    return _Copied(stamp, _stamp(_lstat(target, name)))


def _stamp(status: os.stat_result) -> Stamp:
    return (status.st_ino, status.st_size, status.st_mode, status.st_mtime_ns, status.st_ctime_ns)


def _lstat(folder: int, name: str) -> os.stat_result:
    return os.stat(name, dir_fd=folder, follow_symlinks=False)


def _copy_file(source: int, target: int, name: str, status: os.stat_result) -> None:
    with open_regular(source, name) as original:
        descriptor = os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=target)
        with os.fdopen(descriptor, "wb") as copy:
            shutil.copyfileobj(original, copy)
            copy.flush()
            os.fchmod(descriptor, status.st_mode & 0o777)
            os.utime(descriptor, ns=(status.st_atime_ns, status.st_mtime_ns))


def _await_next_tick(folder: int) -> None:
    """So that nothing a command writes can have the change time of a file just copied."""
    os.utime(folder)
    copied_by = os.fstat(folder).st_ctime_ns
    os.utime(folder)
    while os.fstat(folder).st_ctime_ns == copied_by:
        time.sleep(0.001)
        os.utime(folder)
