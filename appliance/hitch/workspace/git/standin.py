"""The repository that a command finds in place of the real one.

It is built once for each state of the real one, in `mirror/`, and a command gets hard links to its
files. A view never writes through to them.
"""

import fcntl
import logging
import os
import secrets
import shutil
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from hitch.errors import Code, HitchError
from hitch.settings import Host
from hitch.workspace.git.mirror.build import build
from hitch.workspace.git.mirror.sources import Stamp, stamp, stamps
from hitch.workspace.git.repository import Repository, repository_of
from hitch.workspace.registry import Workspace
from hitch.workspace.survey import Survey

# The version of the cache's layout, and the name of its folder.
FORMAT = "1"
# A build that failed is not tried for every command, unless the repository changes.
RETRY_SECONDS = 60

_FOLDERS = ("", "/refs", "/info", "/objects", "/objects/pack")
_UNFINISHED = "unfinished"

log = logging.getLogger("hitch.git")

# What a stand-in depends on, beside the repository.
_Terms = tuple[str, set[str], Host]


@dataclass(frozen=True)
class _Built:
    terms: _Terms
    stamps: Mapping[str, Stamp]
    # Its folder in the cache, and the files in that. There are none if the build failed.
    name: str = ""
    files: tuple[str, ...] = ()
    expires: float = float("inf")

    def is_current(self, terms: _Terms) -> bool:
        unchanged = all(stamp(path) == known for path, known in self.stamps.items())
        return unchanged and self.terms == terms and time.monotonic() < self.expires


def place_stand_in(workspace: Workspace, survey: Survey, cache: Path, target: Path) -> None:
    """Make the folder `target`, if the project has a repository. `cache` is on the same disk.

    A repository that is damaged or too large gets none, which is no reason to stop a command.
    """
    try:
        _place(workspace, survey, f"{cache}/{FORMAT}", str(target))
    except (HitchError, OSError) as error:
        shutil.rmtree(target, ignore_errors=True)
        _pass_over(survey, error)


def _place(workspace: Workspace, survey: Survey, cache: str, target: str) -> None:
    terms, latest = (survey.rules_digest, survey.hidden, workspace.host), _latest(cache)
    if latest and (built := latest[0]).is_current(terms):
        # Unless the cache was emptied, or another command has just replaced this build.
        with suppress(FileNotFoundError):
            return _link(cache, built, target)
        shutil.rmtree(target, ignore_errors=True)
    if repository := repository_of(workspace, survey.project):
        with _locked(cache):
            if not (latest and latest[0].is_current(terms) and _is_whole(cache, latest[0])):
                latest[:] = [_rebuilt(repository, survey, Path(cache), terms)]
            _link(cache, latest[0], target)
    return None


def _link(cache: str, built: _Built, target: str) -> None:
    if built.files:
        for folder in _FOLDERS:
            os.mkdir(target + folder)
        for file in built.files:
            os.link(f"{cache}/{built.name}/{file}", f"{target}/{file}")


def _is_whole(cache: str, built: _Built) -> bool:
    return all(os.path.exists(f"{cache}/{built.name}/{file}") for file in built.files)


def _rebuilt(repository: Repository, survey: Survey, cache: Path, terms: _Terms) -> _Built:
    """The cache holds one stand-in, and a second only while that is being built."""
    before, unfinished, name = stamps(repository), cache / _UNFINISHED, secrets.token_hex(8)
    shutil.rmtree(unfinished, ignore_errors=True)
    earlier = list(cache.iterdir())
    try:
        unfinished.mkdir()
        build(repository, survey, unfinished, earlier[0] if earlier else None)
        folder = unfinished.rename(cache / name)
    except (HitchError, OSError) as error:
        _pass_over(survey, error)
        return _Built(terms, before, expires=time.monotonic() + RETRY_SECONDS)
    finally:
        for old in (*earlier, unfinished):
            shutil.rmtree(old, ignore_errors=True)
    # Git can do without a reverse index, and each file costs every command a link.
    files = (file for file in folder.rglob("*") if file.is_file() and file.suffix != ".rev")
    return _Built(terms, before, name, tuple(str(file.relative_to(folder)) for file in files))


def _pass_over(survey: Survey, error: HitchError | OSError) -> None:
    if isinstance(error, HitchError) and error.code is Code.POLICY_INVALID:
        raise error
    log.warning("Commands in %r get no git repository: %s", survey.project.location, error)


@contextmanager
def _locked(cache: str) -> Iterator[None]:
    os.makedirs(cache, exist_ok=True)
    descriptor = os.open(cache, os.O_RDONLY | os.O_DIRECTORY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


@lru_cache(maxsize=32)
def _latest(cache: str) -> list[_Built]:
    """The place for what is known about one cache."""
    return []
