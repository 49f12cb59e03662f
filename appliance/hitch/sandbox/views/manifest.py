"""What was put in a copy, and how the copy differs from that now."""

import os
import time
from collections.abc import Iterator
from dataclasses import dataclass

from hitch.sandbox.effects import Effect, bounded, effect_at
from hitch.sandbox.views.tree import entered, unless_moved
from hitch.workspace.paths import MAX_DEPTH
from hitch.workspace.root import Kind, Root, look
from hitch.workspace.survey import join

# No command can set a change time, so a file with the same stamp has the same content.
Stamp = tuple[int, int, int, int, int]


@dataclass(frozen=True, slots=True)
class Copied:
    # Each is None if that side was too recently changed for its times to be trusted.
    source: Stamp | None
    copy: Stamp | None
    # What both sides held, where a live copy cannot go by the times.
    content: str | None = None


# By folder, then by name. A folder's own entry is None.
Manifest = dict[str, dict[str, Copied | None]]


def stamp(status: os.stat_result) -> Stamp:
    return (status.st_ino, status.st_size, status.st_mode, status.st_mtime_ns, status.st_ctime_ns)


def differences(copy: Root, manifest: Manifest) -> list[Effect]:
    """As in an upper layer, a folder comes before its entries, if any of them changed."""
    return bounded(_differences(copy, manifest, "", copy.descriptor))


def _differences(copy: Root, manifest: Manifest, path: str, folder: int) -> Iterator[Effect]:
    # A folder that is changing can list a name twice.
    known, names = manifest.get(path, {}), dict.fromkeys(os.listdir(folder))
    for name in known.keys() - names.keys():
        yield Effect(join(path, name), Kind.MISSING)
    for name in names:
        status, copied = look(folder, name), known.get(name)
        if status and copied and copied.copy == stamp(status):
            continue
        with unless_moved():
            effect = effect_at(copy, folder, join(path, name))
            if effect.kind is not Kind.DIR or path.count("/") >= MAX_DEPTH:
                yield effect
                continue
            with entered(folder, name) as inner:
                inside = _differences(copy, manifest, effect.path, inner)
                first = next(inside, None)
                if first or copied or name not in known:
                    yield effect
                if first:
                    yield first
                    yield from inside


def await_next_tick(folder: int) -> int:
    """Whatever is written from now on has a change time later than the one that this gives."""
    os.utime(folder)
    last = os.fstat(folder).st_ctime_ns
    os.utime(folder)
    while os.fstat(folder).st_ctime_ns == last:
        time.sleep(0.001)
        os.utime(folder)
    return last
