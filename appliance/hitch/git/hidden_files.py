"""Hides files by the two rules that depend on git and on a file's content.

A small settings file that git ignores is hidden, unless hitch wrote that content. A file that the
owner allowed as committed is hidden while it differs from the commit.
"""

import hashlib
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from hitch.common.errors import HitchError
from hitch.git.index import TrackedFiles, matches_blob, read_tracked_files
from hitch.git.private import open_git
from hitch.git.repository import GitRepository, find_repository, read_git_file
from hitch.policy.patterns import Patterns, translate
from hitch.policy.rules import originals_of_backup
from hitch.policy.schema import Policy
from hitch.policy.settings import Host, Registration, Settings
from hitch.workspace.paths import ContentVerdict, WorkspacePath
from hitch.workspace.projects import project_of
from hitch.workspace.registry import Workspace, Workspaces
from hitch.workspace.write_history import IGNORE_FILE, MAX_IGNORE_BYTES, WriteHistory

# A larger file counts as data, not settings.
MAX_SETTINGS_BYTES = 64 * 1024
MAX_COMMITTED_BYTES = 16 * 2**20

# If a pattern matches even this name in a folder, it ignores all that is there.
_ANY_NAME = "hitch-any-name"
_SETTINGS_WORD = re.compile(
    r"config|settings|secret|credential|password|token"
    r"|(?<![a-z])(conf|cfg|etc|envs?|local|private|instance|creds|keys?|certs?|auth|database|db)"
    r"(?![a-z])",
    re.I,
)


def open_workspace(
    registration: Registration, policy: Policy, host: Host, history: WriteHistory | None = None
) -> Workspace:
    """Opens a workspace whose paths obey both rules."""
    history = history or WriteHistory()
    check = GitContentCheck(registration, host, history)
    return Workspace(registration, policy, host, history, check)


def open_workspaces(settings: Settings, history: WriteHistory | None = None) -> Workspaces:
    history, policy, host = history or WriteHistory(), settings.policy, settings.host
    opened = (open_workspace(each, policy, host, history) for each in settings.workspaces)
    return Workspaces(opened, history)


@dataclass(frozen=True)
class _GitignoreVersion:
    """One version of a .gitignore, or git's excludes."""

    # The absolute path of the folder that its patterns start at, with a slash at the end.
    prefix: str
    # None if they are not known.
    patterns: Patterns | None
    is_at_top: bool

    def ignores_as_settings(self, location: str) -> bool:
        """Returns whether git ignores this file, and not merely as part of some output.

        A folder that is ignored whole holds output or data, unless it is named for settings. A
        file that is named so, directly inside it, counts too.
        """
        if (patterns := self.patterns) is None:
            return True
        *folders, name = location.removeprefix(self.prefix).split("/")
        above = "".join(f"{folder}/" for folder in folders)
        is_matched = bool(patterns.decides(above + name, False))
        if is_matched and not patterns.decides(above + _ANY_NAME, False):
            return True
        for depth, folder in enumerate([self.prefix.split("/")[-2], *folders]):
            path = "/".join(folders[:depth])
            if (depth or not self.is_at_top) and _ignores_whole(patterns, path):
                is_named = depth == len(folders) and _SETTINGS_WORD.search(name)
                return bool(is_named or _SETTINGS_WORD.search(folder))
        return is_matched


@dataclass(frozen=True)
class GitContentCheck:
    """Applies both rules to the files of one workspace."""

    registration: Registration
    host: Host
    history: WriteHistory

    def judge(self, folder: WorkspacePath, names: Sequence[str]) -> ContentVerdict:
        verdict, repository = ContentVerdict(), self._find_repository(folder)
        committed = [n for n in names if folder.rules.allows_as_committed(folder.prefix + n)]
        if committed:
            self._hide_edited(folder, committed, repository, verdict)
        if others := [name for name in names if name not in committed]:
            self._hide_ignored_settings(folder, others, repository, verdict)
        return verdict

    def hides_version(self, folder: WorkspacePath, name: str, blob: str | None) -> bool:
        """Returns whether either rule hides a version from git's history, whatever is on disk.

        The owner allowed only the version in HEAD. And a settings file is often ignored only
        after it was committed by mistake.
        """
        verdict, repository = ContentVerdict(), self._find_repository(folder)
        index, start = _read_index(folder, repository, verdict)
        if folder.rules.allows_as_committed(folder.prefix + name):
            allowed = _find_committed_blob(repository, index, start + name) if repository else None
            return allowed is None or blob != allowed
        if start + name in index.files:
            return False
        return bool(self._find_ignored(folder, [name], repository, verdict))

    def _find_repository(self, folder: WorkspacePath) -> GitRepository | None:
        # Without its repository nothing counts as tracked or committed, which only hides more.
        with suppress(HitchError):
            return find_repository(self, folder)
        return None

    def _hide_edited(
        self,
        folder: WorkspacePath,
        names: Sequence[str],
        repository: GitRepository | None,
        verdict: ContentVerdict,
    ) -> None:
        """Hides each file that was allowed as committed, and now differs from the commit."""
        index, start = _read_index(folder, repository, verdict)
        for name in names:
            verdict.inputs.add(f"{folder.location}/{name}")
            blob = _find_committed_blob(repository, index, start + name) if repository else None
            if not self._is_as_committed(folder, name, blob):
                verdict.hidden.add(name)

    def _hide_ignored_settings(
        self,
        folder: WorkspacePath,
        names: Sequence[str],
        repository: GitRepository | None,
        verdict: ContentVerdict,
    ) -> None:
        """Hides each small file that git ignores and does not track, unless hitch wrote it."""
        if not (ignored := self._find_ignored(folder, names, repository, verdict)):
            return
        index, start = _read_index(folder, repository, verdict)
        for name in (name for name in ignored if not index.holds(start + name)):
            verdict.inputs.add(f"{folder.location}/{name}")
            if self._is_owners_settings(folder, name):
                verdict.hidden.add(name)

    def _find_ignored(
        self,
        folder: WorkspacePath,
        names: Sequence[str],
        repository: GitRepository | None,
        verdict: ContentVerdict,
    ) -> list[str]:
        """Asks each ignore file alone, so that no new pattern can lift what another one hides."""
        files = list(self._list_ignore_files(folder, repository, verdict.inputs))
        above = f"{folder.location}/"
        return [
            name
            for name in names
            if any(
                file.ignores_as_settings(above + each)
                for each in (name, *originals_of_backup(name))
                for file in files
            )
        ]

    def _list_ignore_files(
        self, folder: WorkspacePath, repository: GitRepository | None, inputs: set[str]
    ) -> Iterator[_GitignoreVersion]:
        project = project_of(folder)
        top = repository.layout.work_tree if repository else Path(project.location)
        found = [(str(top), self.host.git_excludes)]
        if repository:
            inputs.add(str(file := repository.layout.common_dir / "info/exclude"))
            found.append((str(top), _read_outside_workspace(file)))
        for above in Path(project.location).parents:
            if above.is_relative_to(top):
                inputs.add(str(above / IGNORE_FILE))
                found.append((str(above), _read_outside_workspace(above / IGNORE_FILE)))
        for each in list(folder.ancestors())[: len(folder.parts) - len(project.parts) + 1]:
            inputs.add(f"{each.location}/{IGNORE_FILE}")
            found.append((each.location, _read_gitignore(each)))
        for location, text in found:
            for version in {text, *self.history.earlier_ignore_files(location)} - {""}:
                yield _GitignoreVersion(
                    f"{location}/", _parse_ignore_file(version), location == str(top)
                )

    def _is_owners_settings(self, folder: WorkspacePath, name: str) -> bool:
        try:
            data = _read(folder, name, MAX_SETTINGS_BYTES)
        except OSError:
            # A link is judged by its target, and what is missing may be created.
            return False
        return len(data) <= MAX_SETTINGS_BYTES and not self._was_written(folder, name, data)

    def _is_as_committed(self, folder: WorkspacePath, name: str, blob: str | None) -> bool:
        if blob is None:
            return False
        try:
            data = _read(folder, name, MAX_COMMITTED_BYTES)
        except OSError:
            return not folder.has(name)
        # Hashed here, because git would believe `--assume-unchanged`, which people set on
        # exactly the tracked files that they fill with real secrets.
        return self._was_written(folder, name, data) or matches_blob(data, blob)

    def _was_written(self, folder: WorkspacePath, name: str, data: bytes) -> bool:
        return self.history.has_written(
            f"{folder.location}/{name}", hashlib.sha256(data).hexdigest()
        )


def _ignores_whole(patterns: Patterns, folder: str) -> bool:
    if folder and patterns.decides(folder, True):
        return True
    return bool(patterns.decides(f"{folder}/{_ANY_NAME}".lstrip("/"), False))


def _read(folder: WorkspacePath, name: str, limit: int) -> bytes:
    with folder.root.open((*folder.parts, name)) as stream:
        return stream.read(limit + 1)


def _read_gitignore(folder: WorkspacePath) -> str:
    try:
        return os.fsdecode(_read(folder, IGNORE_FILE, MAX_IGNORE_BYTES))
    except PermissionError:
        return WriteHistory.UNKNOWN
    except OSError:
        return ""


def _read_outside_workspace(file: Path) -> str:
    try:
        return os.fsdecode(read_git_file(file))
    except HitchError:
        return WriteHistory.UNKNOWN


@lru_cache(maxsize=1024)
def _parse_ignore_file(text: str) -> Patterns | None:
    """Reads an ignore file with hitch's own matcher, which no pattern can stall."""
    if text == WriteHistory.UNKNOWN or len(os.fsencode(text)) > MAX_IGNORE_BYTES:
        return None
    lines = []
    for line in text.removeprefix("\ufeff").splitlines():
        with suppress(ValueError):
            translate(line)
            lines.append(line)
    return Patterns(lines)


def _read_index(
    folder: WorkspacePath, repository: GitRepository | None, verdict: ContentVerdict
) -> tuple[TrackedFiles, str]:
    """Returns the tracked files, and what the paths in `folder` start with among them."""
    if repository:
        verdict.inputs.add(str(repository.layout.git_dir / "index"))
        with suppress(HitchError):
            start = folder.prefix.removeprefix(repository.project.prefix)
            return read_tracked_files(repository), start
    return TrackedFiles(), ""


def _find_committed_blob(repository: GitRepository, index: TrackedFiles, path: str) -> str | None:
    """Returns the id of a file in HEAD, unless another version of it is staged."""
    if path not in index.files:
        return None
    if path not in index.committed_blobs:
        try:
            with open_git(repository) as git:
                question = os.fsencode(f"HEAD:./{path}\n:./{path}\n")
                answer = git("cat-file", "--batch-check=%(objectname)", stdin=question)
        except HitchError:
            return None
        ids = set(os.fsdecode(answer).splitlines())
        index.committed_blobs[path] = ids.pop() if len(ids) == 1 else None
    return index.committed_blobs[path]
