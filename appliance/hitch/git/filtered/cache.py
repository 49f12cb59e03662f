"""Keeps a project's filtered repository current."""

import logging
import os
import re
import shutil
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

from hitch.common.errors import Code, HitchError
from hitch.git.filtered.build import build_repository, files_above
from hitch.git.repository import GitRepository, find_repository, read_git_file
from hitch.workspace.registry import Workspace
from hitch.workspace.scanning import Scan

MAX_TAG_FOLDERS = 200

FileStamp = tuple[int, int, int, int] | None

_SHARED = ("packed-refs", "reftable/tables.list", "shallow", "info/exclude", "info/attributes")

log = logging.getLogger("hitch.git")


@dataclass(frozen=True)
class FilteredRepository:
    """Describes what a command gets as its .git. The default is no repository."""

    # The paths that the layer provides.
    roots: frozenset[str] = frozenset()
    # The paths that were left out of it.
    hidden_in_history: frozenset[str] = frozenset()
    # A sentence for the reply of a command that ran git.
    note: str | None = None
    # HEAD and packed-refs as they were sent, by path from the project.
    ref_files: Mapping[str, bytes] = field(default_factory=dict)


class RepositoryCache:
    """Keeps `layer`, a folder that is laid over the project, current."""

    def __init__(self, workspace: Workspace, folder: Path) -> None:
        self._workspace = workspace
        self.layer = folder / "layer"
        self.layer.mkdir(parents=True, exist_ok=True)
        self._inputs: object = None
        self._stamps: dict[str, FileStamp] = {}
        self._current = FilteredRepository()

    def update(self, scan: Scan) -> FilteredRepository:
        inputs = (scan.rules_digest, scan.hidden)
        if inputs == self._inputs and all(_read_stamp(p) == s for p, s in self._stamps.items()):
            return self._current
        target = self.layer / ".git"
        shutil.rmtree(target, ignore_errors=True)
        self._current = FilteredRepository()
        self._stamps = {(entry := f"{scan.project.location}/.git"): _read_stamp(entry)}
        try:
            if repository := find_repository(self._workspace, scan.project):
                self._stamps = _read_stamps(repository)
                target.mkdir()
                build_repository(repository, scan, target, None)
                (target / "refs").mkdir()
                files = [target / "HEAD", *target.glob("packed-refs")]
                refs = {f".git/{file.name}": file.read_bytes() for file in files}
                self._current = FilteredRepository(frozenset({".git"}), ref_files=refs)
        except (HitchError, OSError) as error:
            shutil.rmtree(target, ignore_errors=True)
            if isinstance(error, HitchError) and error.code is Code.POLICY_INVALID:
                raise
            log.warning("Commands in %r get no git repository: %s", scan.project.location, error)
        self._inputs = inputs
        return self._current

    def close(self) -> None:
        """Stops background work."""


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
