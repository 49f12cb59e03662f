"""Applies the deny rules to the paths that git reports."""

from hitch.common.errors import Code, HitchError
from hitch.workspace.paths import WorkspacePath
from hitch.workspace.root import FileKind


class GitPathFilter:
    """Decides which paths may be shown. It caches folders, so use one for each call."""

    def __init__(self, base: WorkspacePath) -> None:
        self._base = base
        self._folders = {"": base}

    def permits(self, *paths: str) -> bool:
        """Returns whether all of these paths from the base may be shown. They need not exist."""
        try:
            return all(self._permits(path) for path in paths)
        except HitchError as error:
            if error.code is Code.POLICY_INVALID:
                raise
            return False

    def _permits(self, path: str) -> bool:
        above, slash, _ = path.rstrip("/").rpartition("/")
        folder = above + slash
        if folder not in self._folders:
            self._folders[folder] = self._base.descend(folder)
        entry = self._folders[folder].descend(path.removeprefix(folder))
        # A folder made where a denied file once was must not unlock that file's history.
        was_file = entry.kind is FileKind.DIR and not path.endswith("/") and not entry.has(".git")
        return not (was_file and entry.rules.denies(str(entry), False))
