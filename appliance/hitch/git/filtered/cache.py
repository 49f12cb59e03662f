"""Keeps a project's filtered repository, and those of its submodules, current in one folder."""

import hashlib
import logging
import math
import os
import re
import shutil
import time
from collections.abc import Iterator, Mapping, Set
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from hitch.common.errors import Code, HitchError
from hitch.git.filtered.build import (
    BUILD_ERRORS,
    RETRY_SECONDS,
    HistoryNote,
    RepositoryBuilder,
)
from hitch.git.filtered.objects import ASSUME_UNCHANGED, encode_index
from hitch.git.filtered.refs import OPERATION_FILES, REF_FOLDERS
from hitch.git.filtered.settings import files_above
from hitch.git.filtered.visibility import HidingRules
from hitch.git.repository import (
    FileStamp,
    GitRepository,
    find_repository,
    read_git_file,
    read_stamp,
)
from hitch.workspace.registry import Workspace
from hitch.workspace.scanning import Scan

# The version of the cache's layout, and the name of its folder.
FORMAT = "2"
# How long an update waits for a history.
WAIT_SECONDS = 2
MAX_SUBMODULES = 50

_SHARED = ("packed-refs", "reftable/tables.list", "shallow", "info/exclude", "info/attributes")

log = logging.getLogger("hitch.git")


@dataclass(frozen=True)
class SentRefs:
    """HEAD and the branches of one repository, as a command gets them."""

    # The content of the file HEAD: "ref: " and a branch, or a commit.
    head: str
    branches: Mapping[str, str]


@dataclass(frozen=True)
class FilteredRepository:
    """Describes what a command gets as its .git. The default is no repository."""

    # The paths that the layer provides: ".git", and the same in each submodule.
    roots: frozenset[str] = frozenset()
    # The paths that were left out of it. It has a root too while that history is being rewritten
    # for new rules, since the paths are not known yet.
    hidden_in_history: frozenset[str] = frozenset()
    # A sentence for the reply of a command that ran git.
    note: str | None = None
    # By root.
    refs: Mapping[str, SentRefs] = field(default_factory=dict)


@dataclass
class _Root:
    """One .git in the layer, and what it was last made from."""

    builder: RepositoryBuilder
    rules: HidingRules | None = None
    stamps: dict[str, FileStamp] = field(default_factory=dict)
    retry_at: float = math.inf
    # The rest is empty if there is no repository.
    refs: SentRefs | None = None
    hidden: frozenset[str] = frozenset()
    note: HistoryNote | None = None
    # Some command got more than HEAD, and may still be running.
    had_history: bool = False
    # The paths of its initialised submodules, from the project and with a slash at the end.
    submodules: tuple[str, ...] = ()
    # The real id of HEAD, if the command gets another.
    rewritten_head: str | None = None

    def is_current(self) -> bool:
        if self.builder.has_news() or self.retry_at <= time.monotonic():
            return False
        return all(read_stamp(path) == known for path, known in self.stamps.items())


class RepositoryCache:
    """Keeps `layer` current: a folder that is laid over the project.

    `folder` belongs to this object alone, and lasts across restarts. One thread uses the object at
    a time, and `layer` changes only during `update`.
    """

    def __init__(self, workspace: Workspace, folder: Path) -> None:
        self._workspace = workspace
        self._stores = folder / FORMAT / "stores"
        self.layer = folder / FORMAT / "layer"
        self.layer.mkdir(parents=True, exist_ok=True)
        # By the path of the work tree from the project: empty, or with a slash at the end.
        self._roots: dict[str, _Root] = {}
        self._rules: HidingRules | None = None
        self._current = FilteredRepository()

    def update(self, scan: Scan) -> FilteredRepository:
        """Makes `layer` current, and returns the same object as before if nothing has changed.

        A repository that is damaged or too large is left out, which is no reason to stop a command.
        A faulty policy file is, and raises.
        """
        is_same = self._rules and self._rules.is_same_as(scan)
        if not (is_same and all(root.is_current() for root in self._roots.values())):
            self._rules, rules = None, HidingRules.from_scan(scan)
            self._update_root("", rules, time.monotonic() + WAIT_SECONDS)
            self._remove_unused()
            self._rules, self._current = rules, self._describe()
        return self._current

    def wait(self) -> None:
        """Waits for the histories that are being filtered. The next update then has them."""
        for root in list(self._roots.values()):
            root.builder.wait()

    def close(self) -> None:
        """Stops background work."""
        for root in self._roots.values():
            root.builder.close()

    def _walk(self, base: str = "") -> Iterator[str]:
        """Yields the root at `base`, and those of the submodules below it."""
        yield base
        for each in self._roots[base].submodules:
            yield from self._walk(each)

    def _describe(self) -> FilteredRepository:
        roots = self._roots.items()
        refs = {f"{base}.git": root.refs for base, root in roots if root.refs}
        hidden = frozenset(base + path for base, root in roots for path in root.hidden)
        notes = {root.note for _, root in roots}
        note = next((each for each in HistoryNote if each in notes), None)
        return FilteredRepository(frozenset(refs), hidden, note, refs)

    def _update_root(self, base: str, rules: HidingRules, deadline: float) -> None:
        name = hashlib.sha256(os.fsencode(base)).hexdigest()[:16]
        old = self._roots.setdefault(base, _Root(RepositoryBuilder(self._stores / name)))
        if old.rules == rules and all(self._roots[each].is_current() for each in self._walk(base)):
            return
        new = _Root(old.builder, rules)
        entry = f"{rules.scan.project.location}/{base}.git"
        new.stamps = {entry: read_stamp(entry)}
        # If this raises, the next update starts afresh.
        self._roots[base] = _Root(old.builder)
        try:
            project = rules.scan.project.descend(base) if base else rules.scan.project
            if repository := find_repository(self._workspace, project):
                # The stamps precede the reading, so that a change in between is noticed.
                new.stamps = {path: read_stamp(path) for path in _list_sources(repository)}
                self._build_root(base, repository, old, new, deadline)
        except BUILD_ERRORS as error:
            if isinstance(error, HitchError) and error.code is Code.POLICY_INVALID:
                raise
            log.warning("Commands get no git repository for %r: %r", entry, error)
            new = _Root(old.builder, rules, new.stamps, time.monotonic() + RETRY_SECONDS)
        if not new.refs:
            shutil.rmtree(self.layer / base / ".git", ignore_errors=True)
        self._roots[base] = new

    def _build_root(
        self, base: str, repository: GitRepository, old: _Root, new: _Root, deadline: float
    ) -> None:
        """Writes the repository at `base` to the layer, and fills in `new`."""
        assert new.rules
        written_ns = (read_stamp(str(repository.layout.git_dir / "index")) or (0, 0, 0))[2]
        built = new.builder.build(repository, new.rules, deadline)
        index = list(built.index)
        for place, entry in enumerate(index):
            path = base + entry.policy_path if entry.is_submodule else None
            if not path or f"{path}.git" not in new.rules.denied or path in new.submodules:
                continue
            if path in self._roots or len(self._roots) <= MAX_SUBMODULES:
                self._update_root(path, new.rules, deadline)
                new.submodules += (path,)
                if self._roots[path].rewritten_head == entry.id:
                    # The submodule is at this commit, but under another id. It is not modified.
                    index[place] = replace(entry, flags=entry.flags | ASSUME_UNCHANGED)
        folder = self.layer / base / ".git"
        files = {**built.files, "index": encode_index(index, built.object_format)}
        is_building = built.note is HistoryNote.BUILDING
        if is_building and old.rules == new.rules:
            # Most of these packs will be needed again, and should not be copied anew.
            files = {f"objects/pack/{p.name}": p for p in folder.glob("objects/pack/*")} | files
        _write_folder(folder, files, written_ns)
        head = os.fsdecode(built.refs.files["HEAD"]).strip()
        new.refs, new.note = SentRefs(head, built.refs.branches), built.note
        new.hidden, new.had_history = built.hidden, old.had_history or not is_building
        if is_building:
            new.hidden |= old.hidden
            if old.had_history and old.rules and old.rules.digest != new.rules.digest:
                new.hidden |= {".git"}
        new.rewritten_head = built.real_head if built.real_head != built.refs.head else None

    def _remove_unused(self) -> None:
        """Removes what belonged to submodules that are gone, also before a restart."""
        for base in self._roots.keys() - set(self._walk()):
            self._roots.pop(base).builder.close()
        used = {root.builder.folder for root in self._roots.values()}
        for folder in set(self._stores.glob("*")) - used:
            shutil.rmtree(folder, ignore_errors=True)
        _prune(
            self.layer, {self.layer / b / ".git" for b, root in self._roots.items() if root.refs}
        )


def _write_folder(folder: Path, files: Mapping[str, bytes | Path], index_ns: int) -> None:
    """Makes a .git hold just these files. One that is right already keeps its inode and times."""
    wanted = {folder / name: content for name, content in files.items() if content}
    _prune(folder, set(wanted), {folder / "refs"})
    (folder / "refs").mkdir(parents=True, exist_ok=True)
    partial = folder / "partial"
    for file, content in wanted.items():
        # Git uses the index's time to find files that may have changed just after it last looked.
        time_ns = index_ns if file == folder / "index" else None
        if not _is_same(file, content, time_ns):
            file.parent.mkdir(parents=True, exist_ok=True)
            if isinstance(content, Path):
                os.link(content, partial)
            else:
                partial.write_bytes(content)
            if time_ns is not None:
                os.utime(partial, ns=(time_ns, time_ns))
            partial.replace(file)


def _is_same(file: Path, content: bytes | Path, time_ns: int | None) -> bool:
    try:
        status = file.stat()
    except FileNotFoundError:
        return False
    if isinstance(content, Path):
        # A pack is named by its content.
        return True
    is_alike = status.st_size == len(content) and time_ns in (None, status.st_mtime_ns)
    return is_alike and file.read_bytes() == content


def _prune(folder: Path, kept: Set[Path], emptied: Set[Path] = frozenset()) -> None:
    """Removes everything from `folder` but `kept`, the folders above those, and `emptied`."""
    above = {parent for path in kept for parent in path.parents} | emptied
    pending = [folder]
    while pending:
        with suppress(FileNotFoundError):
            for entry in list(pending.pop().iterdir()):
                if entry in above and entry.is_dir():
                    pending.append(entry)
                elif entry not in kept:
                    (shutil.rmtree if entry.is_dir() else os.unlink)(entry)


def _list_sources(repository: GitRepository) -> Iterator[str]:
    """Yields the files and folders that the filtered repository is built from."""
    layout = repository.layout
    own = ("HEAD", "index", "reftable/tables.list", *OPERATION_FILES)
    files = [layout.git_dir / name for name in own]
    if layout.git_dir != layout.work_tree / ".git":
        files.append(layout.work_tree / ".git")
    if branch := re.match(rb"ref: (refs/[^\0\n]+)", read_git_file(layout.git_dir / "HEAD")):
        files.append(layout.common_dir / os.fsdecode(branch[1]))
    files += [layout.common_dir / name for name in (*_SHARED, *REF_FOLDERS)]
    files += [*layout.config_files, *files_above(repository, ".gitignore")]
    yield from map(str, [*files, *files_above(repository, ".gitattributes")])
    # Git writes a ref by renaming it into place, which changes its folder.
    for name in REF_FOLDERS:
        for folder, inside, _ in os.walk(layout.common_dir / name):
            yield from (f"{folder}/{each}" for each in inside)
