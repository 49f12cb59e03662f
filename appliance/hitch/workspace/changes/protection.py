"""What programs on the host obey unasked: by name, through a symlink, or by git's config."""

import os
from collections.abc import Iterator

from hitch.errors import Code, HitchError
from hitch.policy.patterns import fold
from hitch.workspace.git.obeyed import obeyed_paths
from hitch.workspace.paths import WorkspacePath
from hitch.workspace.registry import Workspace
from hitch.workspace.resolve import walk
from hitch.workspace.root import Kind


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
            is_project = folder.parent is None or folder.has(".git")
            paths = [*obeyed_paths(self._workspace, folder), *_linked(folder)] if is_project else []
            self._obeyed[folder] = [fold(f"{path}/") for path in paths]
        return self._obeyed[folder]


def _is_named(path: WorkspacePath, kind: Kind) -> bool:
    protects = path.rules.protects
    # A symlink can stand for a file or for a folder.
    return protects(str(path), kind is Kind.DIR) or (
        kind is Kind.LINK and protects(str(path), True)
    )


def _linked(project: WorkspacePath) -> Iterator[str]:
    """Where the project's protected names lead, such as `.vscode -> tools/vscode`."""
    with project.folder() as folder, os.scandir(folder) as entries:
        links = [entry.name for entry in entries if entry.is_symlink()]
    for name in links:
        try:
            if _is_named(project.child(name), Kind.LINK):
                yield str(walk(project, name))
        except HitchError as error:
            # Any other refusal means that the link leads to nothing that can be written.
            if error.code is Code.POLICY_INVALID:
                raise
