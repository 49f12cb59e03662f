"""The files that a stand-in is made from, by whose stamps it is known to be current."""

import os
import re
from collections.abc import Iterator
from itertools import islice

from hitch.workspace.git.layout import contents
from hitch.workspace.git.mirror.patterns import files_above
from hitch.workspace.git.repository import Repository

MAX_TAG_FOLDERS = 200

Stamp = tuple[int, int, int, int] | None

_SHARED = ("packed-refs", "reftable/tables.list", "shallow", "info/exclude", "info/attributes")


def stamps(repository: Repository) -> dict[str, Stamp]:
    """Each is taken before its file is read, so a change in between shows as one."""
    return {path: stamp(path) for path in map(str, _sources(repository))}


def stamp(path: str) -> Stamp:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _sources(repository: Repository) -> Iterator[os.PathLike[str] | str]:
    layout = repository.layout
    if layout.git_dir != layout.work_tree / ".git":
        yield layout.work_tree / ".git"
    yield from (layout.git_dir / name for name in ("HEAD", "index", "reftable/tables.list"))
    if branch := re.match(rb"ref: (refs/[^\0\n]+)", contents(layout.git_dir / "HEAD")):
        yield layout.common_dir / os.fsdecode(branch[1])
    yield from (layout.common_dir / name for name in _SHARED)
    yield from layout.config_files
    # Git writes a tag by renaming it into place, which changes its folder.
    yield (tags := layout.common_dir / "refs/tags")
    yield from islice((folder for folder, _, _ in os.walk(tags)), MAX_TAG_FOLDERS)
    yield from files_above(repository, ".gitignore")
    yield from files_above(repository, ".gitattributes")
