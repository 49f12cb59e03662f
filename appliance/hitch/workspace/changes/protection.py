"""What programs on the host obey unasked: by name, through a symlink, or by git's config."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

from hitch.errors import Code, HitchError
from hitch.policy.patterns import fold
from hitch.workspace.git.obeyed import obeyed_paths
from hitch.workspace.git.repository import repository_of
from hitch.workspace.git.tracked import tracked
from hitch.workspace.paths import WorkspacePath
from hitch.workspace.registry import Workspace
from hitch.workspace.resolve import walk
from hitch.workspace.root import Kind

# How deep untracked symlinks are looked for in a protected folder, as in `.claude/skills/x`.
LINK_DEPTH = 2


class Protection:
    """Remembers what it has looked up, so it serves one review."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._obeyed: dict[WorkspacePath, list[str]] = {}

    def covers(self, path: WorkspacePath, kind: Kind) -> bool:
        if _is_named(path, path.kind) or _is_named(path, kind):
            return True
        own = fold(path.prefix)
        # A symlink in place of a folder above an obeyed path would redirect that path.
        redirects = Kind.LINK in (kind, path.kind)
        return any(
            own.startswith(obeyed) or (redirects and obeyed.startswith(own))
            for folder in path.lineage()
            if folder is not path
            for obeyed in self._obeyed_from(folder)
        )

    def _obeyed_from(self, folder: WorkspacePath) -> list[str]:
        if folder not in self._obeyed:
            links, paths = _links_in(folder), []
            if folder.parent is None or folder.has(".git"):
                paths += obeyed_paths(self._workspace, folder)
                links += self._tracked_links(folder)
            if folder.parent and folder.has("pyvenv.cfg"):
                paths.append(str(folder))  # A virtual environment, whatever it is called.
            paths += _protected_targets(folder, links)
            self._obeyed[folder] = [fold(f"{path}/") for path in paths]
        return self._obeyed[folder]

    def _tracked_links(self, project: WorkspacePath) -> Sequence[str]:
        repository = repository_of(self._workspace, project)
        return tracked(repository).links if repository else ()


def _is_named(path: WorkspacePath, kind: Kind) -> bool:
    protects = path.rules.protects
    # A symlink can stand for a file or for a folder.
    return protects(str(path), kind is Kind.DIR) or (
        kind is Kind.LINK and protects(str(path), True)
    )


def _links_in(folder: WorkspacePath, depth: int = 0) -> list[str]:
    """Returns the symlinks in a folder, and those in its subfolders such as `.claude`."""
    if folder.kind is not Kind.DIR:
        return []
    with folder.folder() as descriptor, os.scandir(descriptor) as entries:
        kinds = {entry.name: Kind.of_entry(entry) for entry in entries}
    links = [name for name, kind in kinds.items() if kind is Kind.LINK]
    for name, kind in kinds.items() if depth < LINK_DEPTH else ():
        is_dot_folder = kind is Kind.DIR and (depth or name.startswith("."))
        if is_dot_folder and folder.rules.protects_by_name(folder.prefix + name, True):
            with _unless_refused():
                links += (f"{name}/{link}" for link in _links_in(folder.child(name), depth + 1))
    return links


def _protected_targets(folder: WorkspacePath, links: Iterable[str]) -> Iterator[str]:
    """Yields where protected names lead, such as `.vscode -> tools/vscode`."""
    protects = folder.rules.protects
    for link in links:
        if protects(folder.prefix + link, False) or protects(folder.prefix + link, True):
            with _unless_refused():
                yield str(walk(folder, link))


@contextmanager
def _unless_refused() -> Iterator[None]:
    """Passes over an entry that is hidden or gone, since it leads to nothing that is writable."""
    try:
        yield
    except HitchError as error:
        if error.code is Code.POLICY_INVALID:
            raise
