"""Finds the paths that git ignores.

Git looks at the disk to learn whether a path is a folder. So for folders that do not exist, it is
given a temporary tree that has them.
"""

import os
import stat
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from hitch.common.errors import Code, HitchError
from hitch.git.index import read_tracked_files
from hitch.git.path_filter import GitPathFilter
from hitch.git.private import PrivateGit, open_empty_git, read_excludes
from hitch.git.repository import GitRepository, find_repository, read_git_file
from hitch.workspace.paths import WorkspacePath
from hitch.workspace.registry import Workspace
from hitch.workspace.root import FileKind


@dataclass(frozen=True)
class _FolderScan:
    """The folders that the paths name or lie in, each with its trailing slash."""

    real: frozenset[str]
    # Missing, or a file, or a symlink, or below one of those.
    absent: frozenset[str]
    repositories: frozenset[str]

    def repository_above(self, path: str) -> str | None:
        """Returns the outermost nested repository that `path` is inside."""
        above = _enclosing_folders(path.removesuffix("/")) if self.repositories else ()
        return next((folder for folder in above if folder in self.repositories), None)

    @contextmanager
    def work_tree(self, top: Path, prefix: str) -> Iterator[Path]:
        """Yields a tree that has all the folders at `prefix`, and the .gitignore files of `top`."""
        if not self.absent:
            yield top
            return
        with tempfile.TemporaryDirectory(prefix="hitch-tree-") as name:
            tree = Path(name)
            for folder in (
                "",
                *_enclosing_folders(prefix),
                *(prefix + real for real in sorted(self.real)),
            ):
                (tree / folder).mkdir(exist_ok=True)
                if not (patterns := top / folder / ".gitignore").is_symlink():
                    _copy(patterns, tree / folder / ".gitignore")
            for folder in sorted(self.absent):
                # One that cannot be made, as when its path is too long, is judged as a file.
                with suppress(OSError):
                    (tree / prefix / folder).mkdir()
            yield tree


def find_ignored(workspace: Workspace, folder: WorkspacePath, paths: Iterable[str]) -> set[str]:
    """Returns those of `paths` that git ignores. They start at `folder`, and need not exist.

    A folder has a trailing slash. Nothing is ignored that is tracked, or holds something tracked.
    """
    asked = [path for path in paths if _is_plain(path)]
    repository = _find_usable_repository(workspace, folder) if asked else None
    if repository:
        # Mostly this leaves nothing, and git need not be started.
        index = read_tracked_files(repository)
        start = folder.prefix.removeprefix(repository.project.prefix)
        asked = [path for path in asked if not index.holds(start + path)]
    if not asked:
        return set()
    scan = _scan_folders(folder.location, asked)
    own, nested = [], defaultdict(list)
    for path in asked:
        if top := scan.repository_above(path):
            nested[top].append(path.removeprefix(top))
        else:
            own.append(path)
    found = _ignored_here(workspace, repository, folder, [*own, *nested], scan)
    for top, inner in nested.items():
        below = inner if top in found else _ignored_below(workspace, folder, top, inner)
        found.update(top + path for path in below)
    return found.intersection(asked)


def _ignored_below(
    workspace: Workspace, folder: WorkspacePath, top: str, paths: list[str]
) -> set[str]:
    """Asks the nested repository at `top`, if policy permits it."""
    if (
        not GitPathFilter(folder).permits(top)
        or (inner := folder.descend(top)).kind is not FileKind.DIR
    ):
        return set()
    return find_ignored(workspace, inner, paths)


def _ignored_here(
    workspace: Workspace,
    repository: GitRepository | None,
    folder: WorkspacePath,
    paths: list[str],
    scan: _FolderScan,
) -> set[str]:
    if repository:
        start = folder.prefix.removeprefix(repository.project.prefix)
        # A workspace in an ignored corner of some repository is not all build output.
        corner = [repository.prefix] if repository.prefix else []
        prefix = repository.prefix + start
        case = [setting for setting in repository.settings() if setting[0] == "core.ignorecase"]
        with (
            scan.work_tree(repository.layout.work_tree, prefix) as tree,
            open_empty_git(tree, case, read_excludes(repository)) as git,
        ):
            found = _check_ignore(git, [*corner, *(prefix + path for path in paths)])
        index = read_tracked_files(repository)
        if repository.prefix in found:
            matched = _ignored_without_repository(workspace, folder, paths, scan)
        else:
            matched = {path for path in paths if prefix + path in found}
        return {path for path in matched if not index.holds(start + path)}
    return _ignored_without_repository(workspace, folder, paths, scan)


def _ignored_without_repository(
    workspace: Workspace, folder: WorkspacePath, paths: list[str], scan: _FolderScan
) -> set[str]:
    with (
        scan.work_tree(Path(workspace.root.path), folder.prefix) as tree,
        open_empty_git(tree, (), os.fsencode(workspace.host.git_excludes)) as git,
    ):
        found = _check_ignore(git, [folder.prefix + path for path in paths])
    return {path for path in paths if folder.prefix + path in found}


def _check_ignore(git: PrivateGit, paths: list[str]) -> set[str]:
    # After "./", a colon is no pathspec magic. With its slash, "logs/" would match "logs/*".
    pathspecs = {path: f"./{path.rstrip('/')}" for path in paths}
    command = ("check-ignore", "--no-index", "--stdin", "-z")
    found = set(git.records(*command, send=pathspecs.values(), ok=(0, 1)))
    return {path for path in paths if pathspecs[path] in found}


def _find_usable_repository(workspace: Workspace, folder: WorkspacePath) -> GitRepository | None:
    """Returns None for a stale .git pointer too, since the .gitignore files still apply."""
    try:
        return find_repository(workspace, folder)
    except HitchError as error:
        if error.code is not Code.GIT_FAILED:
            raise
        return None


def _is_plain(path: str) -> bool:
    return {"", ".", ".."}.isdisjoint(path.removesuffix("/").split("/"))


def _scan_folders(location: str, paths: Iterable[str]) -> _FolderScan:
    innermost = {path[: path.rfind("/") + 1] for path in paths}
    folders = {folder for path in innermost for folder in _enclosing_folders(path)}
    real = {""} if _is_folder(location) else set()
    for folder in sorted(folders):
        above = folder[: folder.rfind("/", 0, -1) + 1]
        if above in real and _is_folder(f"{location}/{folder[:-1]}"):
            real.add(folder)
    repositories = {f for f in real if f and os.path.lexists(f"{location}/{f}.git")}
    return _FolderScan(frozenset(real), frozenset(folders - real), frozenset(repositories))


def _enclosing_folders(path: str) -> Iterator[str]:
    """Yields "a/" and then "a/b/" for "a/b/c"."""
    end = 0
    while end := path.find("/", end) + 1:
        yield path[:end]


def _is_folder(path: str) -> bool:
    try:
        return stat.S_ISDIR(os.lstat(path).st_mode)
    except OSError:
        return False


def _copy(source: Path, target: Path) -> None:
    if data := read_git_file(source):
        target.write_bytes(data)
