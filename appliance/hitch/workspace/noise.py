"""What a listing or a search leaves out unless it is asked for. This is tidiness, not policy."""

from collections.abc import Sequence
from dataclasses import dataclass

from hitch.errors import HitchError
from hitch.workspace.git.ignored import ignored
from hitch.workspace.paths import WorkspacePath
from hitch.workspace.projects import is_installed, project_of
from hitch.workspace.registry import Workspace
from hitch.workspace.root import Kind

# If git would ignore even this name in a folder, it ignores whatever is there.
_ANY_NAME = "hitch-any-name"


@dataclass(frozen=True)
class Noise:
    """Below the folder `start`: installed dependencies, caches, and what git ignores."""

    workspace: Workspace
    start: WorkspacePath
    is_kept: bool = False

    def without(self, paths: Sequence[WorkspacePath]) -> list[WorkspacePath]:
        """Those of `paths` that are not noise, nor in a folder that is."""
        if self.is_kept or not paths:
            return list(paths)
        verdicts = {self.start.parts: False}

        def is_by_tools(path: WorkspacePath) -> bool:
            if path.parts not in verdicts and path.parent:
                verdicts[path.parts] = is_by_tools(path.parent) or _is_made_by_tools(path)
            return verdicts[path.parts]

        named = {self._name(path): path for path in paths if not is_by_tools(path)}
        by_git = self._ignored(list(named))
        return [path for name, path in named.items() if name not in by_git]

    def _name(self, path: WorkspacePath) -> str:
        return "/".join(path.parts[len(self.start.parts) :]) + "/" * (path.kind is Kind.DIR)

    def _ignored(self, names: list[str]) -> set[str]:
        try:
            found = ignored(self.workspace, self.start, names)
            return set() if found and self._is_shown_whole() else found
        except HitchError:
            return set()  # A broken repository's files must still be found.

    def _is_shown_whole(self) -> bool:
        """So is an ignored folder that was asked for by its path."""
        is_below = self.start != project_of(self.start)
        return is_below and bool(ignored(self.workspace, self.start, [_ANY_NAME]))


def _is_made_by_tools(path: WorkspacePath) -> bool:
    is_dir = path.kind is Kind.DIR
    if is_dir and path.parent and is_installed(path.name, path.has, path.parent.has):
        return True
    return bool(path.rules.caches.decides(str(path), is_dir))
