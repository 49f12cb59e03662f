"""Caches the filtered repository, and links it into a command's view.

It is built once for each state of the real repository, and a command gets hard links to its files.
A view never writes through to them.
"""

import fcntl
import logging
import os
import re
import secrets
import shutil
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from pathlib import Path

from hitch.common.errors import Code, HitchError
from hitch.git.filtered.build import build_repository, files_above
from hitch.git.repository import GitRepository, find_repository, read_git_file
from hitch.policy.settings import Host
from hitch.workspace.registry import Workspace
from hitch.workspace.scanning import Scan

MAX_TAG_FOLDERS = 200

FileStamp = tuple[int, int, int, int] | None

_SHARED = ("packed-refs", "reftable/tables.list", "shallow", "info/exclude", "info/attributes")

# The version of the cache's layout, and the name of its folder.
FORMAT = "1"
# A build that failed is not tried for every command, unless the repository changes.
RETRY_SECONDS = 60

_FOLDERS = ("", "/refs", "/info", "/objects", "/objects/pack")
_UNFINISHED = "unfinished"

log = logging.getLogger("hitch.git")

# What a filtered repository depends on, besides the real one.
_Inputs = tuple[str, set[str], Host]


@dataclass(frozen=True)
class _CachedRepository:
    inputs: _Inputs
    stamps: Mapping[str, FileStamp]
    # Its folder in the cache, and the files in that. There are none if the build failed.
    name: str = ""
    files: tuple[str, ...] = ()
    expires: float = float("inf")

    def is_current(self, inputs: _Inputs) -> bool:
        unchanged = all(_read_stamp(path) == known for path, known in self.stamps.items())
        return unchanged and self.inputs == inputs and time.monotonic() < self.expires


def link_filtered_repository(workspace: Workspace, scan: Scan, cache: Path, target: Path) -> None:
    """Makes the folder `target`, if the project has a repository. `cache` is on the same disk.

    A repository that is damaged or too large gets none, which is no reason to stop a command.
    A faulty policy file is, and raises.
    """
    try:
        _link_or_rebuild(workspace, scan, f"{cache}/{FORMAT}", str(target))
    except (HitchError, OSError) as error:
        shutil.rmtree(target, ignore_errors=True)
        _log_unless_policy_error(scan, error)


def _link_or_rebuild(workspace: Workspace, scan: Scan, cache: str, target: str) -> None:
    inputs, latest = (scan.rules_digest, scan.hidden, workspace.host), _cache_slot(cache)
    if latest and (built := latest[0]).is_current(inputs):
        # Unless the cache was emptied, or another command has just replaced this build.
        with suppress(FileNotFoundError):
            return _link(cache, built, target)
        shutil.rmtree(target, ignore_errors=True)
    if repository := find_repository(workspace, scan.project):
        with _lock_cache(cache):
            if not (latest and latest[0].is_current(inputs) and _is_complete(cache, latest[0])):
                latest[:] = [_rebuild(repository, scan, Path(cache), inputs)]
            _link(cache, latest[0], target)
    return None


def _link(cache: str, built: _CachedRepository, target: str) -> None:
    if built.files:
        for folder in _FOLDERS:
            os.mkdir(target + folder)
        for file in built.files:
            os.link(f"{cache}/{built.name}/{file}", f"{target}/{file}")


def _is_complete(cache: str, built: _CachedRepository) -> bool:
    return all(os.path.exists(f"{cache}/{built.name}/{file}") for file in built.files)


def _rebuild(
    repository: GitRepository, scan: Scan, cache: Path, inputs: _Inputs
) -> _CachedRepository:
    """Builds a new filtered repository, and removes the earlier one from the cache."""
    before, unfinished, name = _read_stamps(repository), cache / _UNFINISHED, secrets.token_hex(8)
    shutil.rmtree(unfinished, ignore_errors=True)
    earlier = list(cache.iterdir())
    try:
        unfinished.mkdir()
        build_repository(repository, scan, unfinished, earlier[0] if earlier else None)
        folder = unfinished.rename(cache / name)
    except (HitchError, OSError) as error:
        _log_unless_policy_error(scan, error)
        return _CachedRepository(inputs, before, expires=time.monotonic() + RETRY_SECONDS)
    finally:
        for old in (*earlier, unfinished):
            shutil.rmtree(old, ignore_errors=True)
    # Git can do without a reverse index, and each file costs every command a link.
    files = (file for file in folder.rglob("*") if file.is_file() and file.suffix != ".rev")
    return _CachedRepository(
        inputs, before, name, tuple(str(file.relative_to(folder)) for file in files)
    )


def _log_unless_policy_error(scan: Scan, error: HitchError | OSError) -> None:
    if isinstance(error, HitchError) and error.code is Code.POLICY_INVALID:
        raise error
    log.warning("Commands in %r get no git repository: %s", scan.project.location, error)


@contextmanager
def _lock_cache(cache: str) -> Iterator[None]:
    os.makedirs(cache, exist_ok=True)
    descriptor = os.open(cache, os.O_RDONLY | os.O_DIRECTORY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


@lru_cache(maxsize=32)
def _cache_slot(cache: str) -> list[_CachedRepository]:
    """Returns the list that holds the latest build of one cache."""
    return []


def _read_stamps(repository: GitRepository) -> dict[str, FileStamp]:
    """Stamps each source file. This precedes reading them, so a change in between is noticed."""
    return {path: _read_stamp(path) for path in map(str, _list_sources(repository))}


def _read_stamp(path: str) -> FileStamp:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _list_sources(repository: GitRepository) -> Iterator[os.PathLike[str] | str]:
    """Yields the files that the filtered repository is built from."""
    layout = repository.layout
    if layout.git_dir != layout.work_tree / ".git":
        yield layout.work_tree / ".git"
    yield from (layout.git_dir / name for name in ("HEAD", "index", "reftable/tables.list"))
    if branch := re.match(rb"ref: (refs/[^\0\n]+)", read_git_file(layout.git_dir / "HEAD")):
        yield layout.common_dir / os.fsdecode(branch[1])
    yield from (layout.common_dir / name for name in _SHARED)
    yield from layout.config_files
    # Git writes a tag by renaming it into place, which changes its folder.
    yield (tags := layout.common_dir / "refs/tags")
    yield from islice((folder for folder, _, _ in os.walk(tags)), MAX_TAG_FOLDERS)
    yield from files_above(repository, ".gitignore")
    yield from files_above(repository, ".gitattributes")
