"""What a command did to its view. All of it is untrusted, and may still be changing."""

import os
import stat
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial

from hitch.errors import Code, HitchError
from hitch.workspace.changes.changeset import Content, File, Folder, Link
from hitch.workspace.paths import MAX_DEPTH
from hitch.workspace.root import Kind, Root, look
from hitch.workspace.survey import join

MAX_EFFECTS = 500_000


@dataclass(frozen=True)
class Effect:
    # Relative to the project.
    path: str
    # MISSING for a removal, of a folder with all in it too.
    kind: Kind
    content: Content | None = None
    # Of a folder: it was removed and made again, so nothing that was in it is left.
    is_emptied: bool = False


def read_upper(upper: Root, folder: str = "") -> list[Effect]:
    """An overlay's upper layer, each folder before its entries."""
    return bounded(_walk(upper, folder))


def bounded(found: Iterable[Effect]) -> list[Effect]:
    effects = []
    for effect in found:
        effects.append(effect)
        if len(effects) > MAX_EFFECTS:
            message = f"The command made more than {MAX_EFFECTS:,} files."
            raise HitchError(Code.TOO_LARGE, message, "Write throwaway files under /tmp.")
    return effects


def _walk(upper: Root, path: str) -> Iterator[Effect]:
    parts = path.split("/") if path else []
    with upper.folder(parts) as folder:
        found = [effect_at(upper, folder, join(path, name)) for name in os.listdir(folder)]
    for effect in found:
        yield effect
        if effect.kind is Kind.DIR and len(parts) < MAX_DEPTH:
            yield from _walk(upper, effect.path)


def effect_at(layer: Root, folder: int, path: str) -> Effect:
    """`folder` is the open folder of `layer` that holds `path`."""
    name = path.rpartition("/")[2]
    status = look(folder, name)
    if status is None or (stat.S_ISCHR(status.st_mode) and status.st_rdev == 0):
        return Effect(path, Kind.MISSING)
    kind = Kind.of(status)
    if kind is Kind.LINK:
        return Effect(path, kind, Link(os.readlink(name, dir_fd=folder)))
    if kind is Kind.SPECIAL:
        return Effect(path, kind)
    # Never setuid, setgid or sticky, and never closed to its owner.
    needed = 0o700 if kind is Kind.DIR else 0o400
    mode = status.st_mode & 0o777 | needed
    if status.st_mode & needed != needed:
        os.chmod(name, mode, dir_fd=folder, follow_symlinks=False)
    if kind is Kind.DIR:
        return Effect(path, kind, Folder(mode), _is_opaque(folder, name))
    opener = partial(layer.open, path.split("/"))
    return Effect(path, kind, File(opener, status.st_size, mode, status.st_mtime_ns))


def _is_opaque(folder: int, name: str) -> bool:
    try:
        place = f"/proc/self/fd/{folder}/{name}"
        return os.getxattr(place, "user.overlay.opaque", follow_symlinks=False) == b"y"
    except OSError:
        return False
