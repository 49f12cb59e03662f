"""Which changes policy lets through."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import dropwhile

from hitch.errors import Code, HitchError
from hitch.policy.patterns import fold
from hitch.policy.rules import GIT_FOLDER_MARKS, is_git_folder
from hitch.policy.schema import Tier
from hitch.workspace.changes.changeset import Change, Folder, Link, Waiver
from hitch.workspace.changes.protection import Protection
from hitch.workspace.paths import WorkspacePath, denied, is_denied
from hitch.workspace.projects import installed_folder, project_of
from hitch.workspace.registry import Workspace
from hitch.workspace.resolve import walk
from hitch.workspace.root import Kind


@dataclass(frozen=True)
class Refusal:
    change: Change
    error: HitchError


@dataclass(frozen=True)
class Verdict:
    # With the folders that they need, and complete without the refused ones.
    passed: list[Change]
    refused: list[Refusal]


def review(workspace: Workspace, changes: Sequence[Change]) -> Verdict:
    return _Review(workspace).of(changes)


class _Review:
    """Takes changes one at a time, keeping track of the tree that the passed ones would leave."""

    def __init__(self, workspace: Workspace) -> None:
        self._protection = Protection(workspace)
        self._passed: dict[WorkspacePath, Change] = {}
        self._names: dict[WorkspacePath, set[str]] = {}

    def of(self, changes: Sequence[Change]) -> Verdict:
        refused = []
        for change in sorted(changes, key=_order):
            try:
                self._take(change)
            except HitchError as error:
                refused.append(Refusal(change, error))
        return Verdict(list(self._passed.values()), refused)

    def _take(self, change: Change) -> None:
        path = change.path
        if path.kind is Kind.DIR and isinstance(change.after, Folder):
            return
        if change.after is None and path.kind is Kind.DIR and self._entries(path):
            return  # It holds something hidden, or something whose removal was refused.
        steps = [*self._missing_folders(change), change]
        for step in steps:
            self._check(step)
        for step in steps:
            self._passed[step.path] = step
            siblings = self._entries(_parent(step.path))
            (siblings.add if step.after else siblings.discard)(step.path.name)

    def _missing_folders(self, change: Change) -> Iterable[Change]:
        for folder in reversed(list(_parent(change.path).lineage()) if change.after else []):
            kind = self._passed[folder].kind if folder in self._passed else folder.kind
            if kind is Kind.MISSING:
                yield Change(folder, Folder(), waived=change.waived)
            elif kind is not Kind.DIR:
                raise HitchError(Code.NOT_A_DIRECTORY, f"{folder} is not a folder.", _ELSEWHERE)

    def _check(self, change: Change) -> None:
        path, after = change.path, change.after
        kind = change.kind if after else path.kind
        if Waiver.TIER not in change.waived:
            path.require(Tier.WRITE)
        # It was judged as what it is. It must also pass as what it becomes.
        if is_denied(_parent(path).rules, str(path), kind):
            raise denied(str(path))
        if Waiver.PROTECTION not in change.waived and self._protection.covers(path, kind):
            message = f"{path} is protected: programs on the owner's machine obey it unasked."
            raise HitchError(Code.PROTECTED_PATH, message, _SUGGEST)
        installed = installed_folder(replace(path, kind=kind))
        if installed and Waiver.INSTALLED not in change.waived:
            message = f"{installed} holds the host's installed dependencies, and is not writable."
            raise HitchError(Code.PROTECTED_PATH, message, "Change the project's manifest instead.")
        if path.kind is Kind.SPECIAL or (path.kind is Kind.DIR and self._entries(path)):
            message = f"{path} is a special file, or a folder that is not empty."
            raise HitchError(Code.NOT_A_FILE, message, _ELSEWHERE)
        if after and self._completes_repository(path):
            message = f"{path} would make its folder a git repository, whose config git obeys."
            raise HitchError(Code.ACCESS_DENIED_SENSITIVE_FILE, message, _ELSEWHERE)
        if isinstance(after, Link) and not after.is_restored:
            self._check_link(path, after.target)

    def _check_link(self, path: WorkspacePath, target: str) -> None:
        # With `..` only at its start, a link stays inside whatever other new links it goes through.
        names = [name for name in target.split("/") if name not in ("", ".")]
        down = list(dropwhile(lambda name: name == "..", names))
        project = project_of(_parent(path))
        depth = len(path.parts) - 1 - len(project.parts)
        if not os.path.isabs(target) and ".." not in down and len(names) - len(down) <= depth:
            reached = walk(_parent(path), target)
            if project in reached.lineage():
                return
        message = f"{path} is a symlink that could lead out of the project."
        raise HitchError(Code.PATH_OUTSIDE_WORKSPACE, message, "Link by a plain relative path.")

    def _entries(self, folder: WorkspacePath) -> set[str]:
        """The names, hidden ones too, that the folder will have."""
        if folder not in self._names:
            self._names[folder] = set()
            if folder.kind is Kind.DIR:
                with folder.folder() as descriptor:
                    self._names[folder].update(os.listdir(descriptor))
        return self._names[folder]

    def _completes_repository(self, path: WorkspacePath) -> bool:
        is_mark = fold(path.name) in map(fold, GIT_FOLDER_MARKS)
        return is_mark and is_git_folder({*self._entries(_parent(path)), path.name})


_SUGGEST = "Show the owner the change, so that they can make it."
_ELSEWHERE = "Use another path."


def _parent(path: WorkspacePath) -> WorkspacePath:
    if path.parent is None:
        raise HitchError(Code.INVALID_PATH, "The workspace's root cannot be changed.", _ELSEWHERE)
    return path.parent


def _order(change: Change) -> tuple[bool, int]:
    """Removals from the deepest up, then the rest from the top down."""
    depth = len(change.path.parts)
    return (True, depth) if change.after else (False, -depth)
