"""Applies the deny rules to the paths that git reports."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from typing import Self

from hitch.common.errors import Code, HitchError
from hitch.git.deny_files import DenyFiles, read_deny_files_in_head, read_deny_files_in_history
from hitch.git.private import PrivateGit
from hitch.policy.folder_config import DENY_FILE
from hitch.workspace.paths import WorkspacePath, denied_error
from hitch.workspace.root import FileKind


class GitPathFilter:
    """Decides which paths may be shown. It caches its answers, so use one for each call."""

    def __init__(
        self, base: WorkspacePath, read_deny_files: Callable[[], DenyFiles] = dict
    ) -> None:
        self._base = base
        # It is called only for a subfolder that has no .c2cignore on disk.
        self._read_deny_files = cache(read_deny_files)
        self._folders = {"": base}
        self._paths: dict[str, bool] = {}
        self._versions: dict[tuple[str, str | None], bool] = {}

    @classmethod
    def for_head(cls, git: PrivateGit, project: WorkspacePath) -> Self:
        """Returns a filter in which a folder with no .c2cignore keeps the one it has in HEAD."""
        return cls(project, partial(read_deny_files_in_head, git))

    @classmethod
    def for_history(cls, git: PrivateGit, project: WorkspacePath) -> Self:
        """Returns a filter in which a folder with no .c2cignore keeps each that it ever had."""
        return cls(project, partial(read_deny_files_in_history, git))

    def permits(self, *paths: str) -> bool:
        """Returns whether all of these paths from the base may be shown. They need not exist."""
        return all(map(self._permits, paths))

    def permits_version(self, path: str, blob: str | None = None) -> bool:
        """Returns whether a file that git holds may be shown: that blob, or else every version."""
        if not self._base.rules.allows_as_committed(self._base.prefix + path):
            blob = None  # One answer holds for all of them.
        if (path, blob) not in self._versions:
            self._versions[path, blob] = self.permits(path) and not self._hides_version(path, blob)
        return self._versions[path, blob]

    def _hides_version(self, path: str, blob: str | None) -> bool:
        above, slash, name = path.rpartition("/")
        folder = self._find_folder(above + slash)
        if not folder.rules.depends_on_content(folder.prefix + name):
            return False
        return folder.content_check.hides_version(folder, name, blob)

    def _permits(self, path: str) -> bool:
        if path not in self._paths:
            try:
                self._paths[path] = self._check_path(path)
            except HitchError as error:
                if error.code in (Code.POLICY_INVALID, Code.GIT_FAILED):
                    raise
                self._paths[path] = False
        return self._paths[path]

    def _check_path(self, path: str) -> bool:
        above, slash, _ = path.rstrip("/").rpartition("/")
        entry = self._find_folder(above + slash).descend(path.removeprefix(above + slash))
        # A folder made where a denied file once was must not unlock that file's history.
        was_file = entry.kind is FileKind.DIR and not path.endswith("/") and not entry.has(".git")
        return not (was_file and entry.rules.denies(str(entry), False))

    def _find_folder(self, prefix: str) -> WorkspacePath:
        if prefix not in self._folders:
            known = ""
            for name in prefix.split("/")[:-1]:
                above, known = self._folders[known], f"{known}{name}/"
                if known not in self._folders:
                    self._folders[known] = self._enter(above, name, known)
        return self._folders[prefix]

    def _enter(self, above: WorkspacePath, name: str, prefix: str) -> WorkspacePath:
        folder = above.child(name, as_dir=True)
        # The folder's being there proves nothing, since the model can make one.
        if folder.has(DENY_FILE):
            return folder
        for data in self._read_deny_files().get(prefix, ()):
            try:
                folder = replace(folder, rules=folder.rules.narrowed(folder.prefix, None, data))
            except HitchError as error:
                # Nobody can repair an old version, so it hides the folder and fails nothing else.
                raise denied_error(str(folder)) from error
        return folder
