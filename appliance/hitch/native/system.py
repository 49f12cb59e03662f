"""What of the machine a sandbox is shown: programs, and nothing that the owner keeps."""

import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from hitch.settings import Settings

_KINDS = ("bin", "sbin", "lib", "lib32", "lib64", "libx32", "libexec", "include", "share")
# Not /usr or /usr/local as a whole, and not /opt: people keep source, settings and data there.
_PROGRAMS = (
    *(f"{top}/{kind}" for top in ("", "/usr", "/usr/local") for kind in _KINDS),
    "/usr/local/go",
)
# What the loader, Debian's alternatives and the standard libraries read. None holds a secret.
_ETC = ("ld.so.cache", "alternatives", "mime.types", "protocols", "services", "os-release")


@dataclass(frozen=True)
class System:
    shown: tuple[str, ...]
    # Place to target, as for a /bin that leads to /usr/bin.
    links: Mapping[str, str]
    # The owner's folders, and sockets, that lie inside what is shown.
    covered_folders: tuple[str, ...]
    covered_sockets: tuple[str, ...]


def system(settings: Settings) -> System:
    """As it is now. A link is shown as a link, so it cannot bring in the folder that it names."""
    links = {place: os.readlink(place) for place in _PROGRAMS if os.path.islink(place)}
    private = sorted(set(_private(settings)))
    real = (p for p in _PROGRAMS if os.path.isdir(p) and os.path.realpath(p) == p)
    programs = [place for place in real if not _within(place, private)]
    etc = [place for name in _ETC if os.path.exists(place := f"/etc/{name}")]
    inside = [place for place in private if _within(place, programs) and os.path.isdir(place)]
    outermost = [place for place in inside if not _within(os.path.dirname(place), inside)]
    sockets = {s for s in _bound_sockets() if _within(s, programs) and not _within(s, inside)}
    return System((*programs, *etc), links, tuple(outermost), tuple(sorted(sockets)))


def _private(settings: Settings) -> Iterator[str]:
    yield from settings.host.private
    # A service account's home may be / itself.
    if settings.host.home and settings.host.home != "/":
        yield settings.host.home
    for workspace in settings.workspaces:
        yield from (workspace.root, *workspace.git_folders)


def _bound_sockets() -> Iterator[str]:
    """A read-only mount does not stop a connection to a socket in it."""
    for line in Path("/proc/net/unix").read_bytes().splitlines():
        path = os.fsdecode(b"".join(line.split(maxsplit=7)[7:]))
        if path.startswith("/") and os.path.exists(path):
            yield os.path.realpath(path)


def _within(path: str, folders: Iterable[str]) -> bool:
    return any(PurePosixPath(path).is_relative_to(folder) for folder in folders)
