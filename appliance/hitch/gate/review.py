"""Decides which changes policy lets through. It reads the workspace, and writes nothing.

A `Change` has a `path` and what will be there `after` it: a file, a symlink, a folder, or None for
a removal. It must pass three checks, among others:

- The *tier* of its folder allows writing.
- No deny rule, such as those for secrets, matches it.
- It is not *protected*. A path is protected if programs on the host obey it unasked: because of
  its name, a symlink that leads to it, or git's config.

On the owner's authority, as after an approval, `change.waived` names checks to skip. A deny rule is
never skipped.
"""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import dropwhile

from hitch.common.errors import Code, HitchError
from hitch.git.index import read_tracked_files
from hitch.git.owner_config import find_hooks_and_includes
from hitch.git.repository import find_repository
from hitch.policy.patterns import fold
from hitch.policy.rules import GIT_FOLDER_MARKS, is_git_folder
from hitch.policy.schema import Tier
from hitch.workspace.changeset import Change, FolderContent, LinkContent, Override
from hitch.workspace.letter_case import describe_case_clash, find_case_clashes
from hitch.workspace.paths import WorkspacePath, denied_error, is_denied, walk_path
from hitch.workspace.projects import installed_folder, project_of
from hitch.workspace.registry import Workspace
from hitch.workspace.root import FileKind

# How deep untracked symlinks are looked for in a protected folder, as in `.claude/skills/x`.
LINK_DEPTH = 2

_SUGGEST_HINT = "Show the owner the change, so that they can make it."
_OTHER_PATH_HINT = "Use another path."


@dataclass(frozen=True)
class RefusedChange:
    change: Change
    error: HitchError


@dataclass(frozen=True)
class ReviewResult:
    # These include the folders that they need, and can be applied without the refused ones.
    passed: list[Change]
    refused: list[RefusedChange]


def review_changes(workspace: Workspace, changes: Sequence[Change]) -> ReviewResult:
    """Splits changes into those that may be applied and those that may not. Writes nothing."""
    return _Reviewer(workspace).review(changes)


class _Reviewer:
    """Checks changes one at a time, against the tree that the accepted ones would leave."""

    def __init__(self, workspace: Workspace) -> None:
        self._root = workspace.root
        self._protection = ProtectedPaths(workspace)
        self._passed: dict[WorkspacePath, Change] = {}
        # The names that each folder will have. See `_entries`.
        self._names: dict[WorkspacePath, set[str]] = {}

    def review(self, changes: Sequence[Change]) -> ReviewResult:
        refused = []
        clashes = find_case_clashes(self._root, {change.path: change.kind for change in changes})
        for change in sorted(changes, key=_review_order):
            try:
                if change.path in clashes:
                    hint = "Rename it in two steps, by way of another name."
                    raise HitchError(Code.INVALID_PATH, describe_case_clash(change.path), hint)
                self._accept(change)
            except HitchError as error:
                refused.append(RefusedChange(change, error))
        return ReviewResult(list(self._passed.values()), refused)

    def _accept(self, change: Change) -> None:
        path = change.path
        if path.kind is FileKind.DIR and isinstance(change.after, FolderContent):
            return
        if change.after is None and path.kind is FileKind.DIR and self._entries(path):
            return  # It holds something hidden, or something whose removal was refused.
        needed = [*self._missing_folders(change), change]
        for each in needed:
            self._check(each)
        for each in needed:
            self._passed[each.path] = each
            siblings = self._entries(_parent(each.path))
            (siblings.add if each.after else siblings.discard)(each.path.name)

    def _missing_folders(self, change: Change) -> Iterable[Change]:
        for folder in reversed(list(_parent(change.path).ancestors()) if change.after else []):
            kind = self._passed[folder].kind if folder in self._passed else folder.kind
            if kind is FileKind.MISSING:
                yield Change(folder, FolderContent(), waived=change.waived)
            elif kind is not FileKind.DIR:
                raise HitchError(
                    Code.NOT_A_DIRECTORY, f"{folder} is not a folder.", _OTHER_PATH_HINT
                )

    def _check(self, change: Change) -> None:
        path, after = change.path, change.after
        kind = change.kind if after else path.kind
        if Override.TIER not in change.waived:
            path.require(Tier.WRITE)
        # The path was checked as its present kind. It must also pass as its new kind.
        if is_denied(_parent(path).rules, str(path), kind):
            raise denied_error(str(path))
        if Override.PROTECTION not in change.waived and self._protection.covers(path, kind):
            message = f"{path} is protected: programs on the owner's machine obey it unasked."
            raise HitchError(Code.PROTECTED_PATH, message, _SUGGEST_HINT)
        installed = installed_folder(replace(path, kind=kind))
        if installed and Override.INSTALLED not in change.waived:
            message = f"{installed} holds the host's installed dependencies, and is not writable."
            raise HitchError(Code.PROTECTED_PATH, message, "Change the project's manifest instead.")
        if path.kind is FileKind.SPECIAL or (path.kind is FileKind.DIR and self._entries(path)):
            message = f"{path} is a special file, or a folder that is not empty."
            raise HitchError(Code.NOT_A_FILE, message, _OTHER_PATH_HINT)
        if after and self._completes_repository(path):
            message = f"{path} would make its folder a git repository, whose config git obeys."
            raise HitchError(Code.ACCESS_DENIED_SENSITIVE_FILE, message, _OTHER_PATH_HINT)
        if isinstance(after, LinkContent) and not after.is_restored:
            check_link(path, after.target)

    def _entries(self, folder: WorkspacePath) -> set[str]:
        """Returns the names that the folder will have, hidden ones included."""
        if folder not in self._names:
            self._names[folder] = set()
            if folder.kind is FileKind.DIR:
                with folder.folder() as descriptor:
                    self._names[folder].update(os.listdir(descriptor))
        return self._names[folder]

    def _completes_repository(self, path: WorkspacePath) -> bool:
        """Returns whether this name, with its siblings, makes git take the folder for a `.git`."""
        is_mark = fold(path.name) in map(fold, GIT_FOLDER_MARKS)
        return is_mark and is_git_folder({*self._entries(_parent(path)), path.name})


def check_link(path: WorkspacePath, target: str) -> None:
    """Raises unless a symlink at `path` would stay in its project."""
    # With `..` only at its start, a link stays inside whatever other new links it goes through.
    names = [name for name in target.split("/") if name not in ("", ".")]
    down = list(dropwhile(lambda name: name == "..", names))
    project = project_of(_parent(path))
    depth = len(path.parts) - 1 - len(project.parts)
    if not os.path.isabs(target) and ".." not in down and len(names) - len(down) <= depth:
        reached = walk_path(_parent(path), target)
        if project in reached.ancestors():
            return
    message = f"{path} is a symlink that could lead out of the project."
    raise HitchError(Code.PATH_OUTSIDE_WORKSPACE, message, "Link by a plain relative path.")


def _parent(path: WorkspacePath) -> WorkspacePath:
    if path.parent is None:
        raise HitchError(
            Code.INVALID_PATH, "The workspace's root cannot be changed.", _OTHER_PATH_HINT
        )
    return path.parent


def _review_order(change: Change) -> tuple[bool, int]:
    """Sorts removals first, from the deepest up, and then the rest from the top down."""
    depth = len(change.path.parts)
    return (True, depth) if change.after else (False, -depth)


class ProtectedPaths:
    """Finds the paths that programs on the host obey. It caches, so use one for each review."""

    def __init__(self, workspace: Workspace) -> None:
        self._workspace = workspace
        self._obeyed: dict[WorkspacePath, list[str]] = {}

    def covers(self, path: WorkspacePath, kind: FileKind) -> bool:
        """Returns whether `path` is protected, as it is now or as the `kind` that it becomes."""
        if self._workspace.is_draft:
            return False  # No program of the owner's looks there.
        if _is_protected_by_name(path, path.kind) or _is_protected_by_name(path, kind):
            return True
        own = fold(path.prefix)  # The path and a slash, in the form in which names are compared.
        # A symlink in place of a folder above an obeyed path would redirect that path.
        redirects = FileKind.LINK in (kind, path.kind)
        return any(
            own.startswith(obeyed) or (redirects and obeyed.startswith(own))
            for folder in path.ancestors()
            if folder is not path
            for obeyed in self._find_obeyed(folder)
        )

    def _find_obeyed(self, folder: WorkspacePath) -> list[str]:
        """Returns the prefixes that this folder's symlinks, git config or venv make protected."""
        if folder not in self._obeyed:
            links, paths = _links_in(folder), []
            if folder.parent is None or folder.has(".git"):
                paths += find_hooks_and_includes(self._workspace, folder)
                links += self._tracked_links(folder)
            if folder.parent and folder.has("pyvenv.cfg"):
                paths.append(str(folder))  # A virtual environment, whatever it is called.
            paths += _protected_targets(folder, links)
            self._obeyed[folder] = [fold(f"{path}/") for path in paths]
        return self._obeyed[folder]

    def _tracked_links(self, project: WorkspacePath) -> Sequence[str]:
        repository = find_repository(self._workspace, project)
        return read_tracked_files(repository).links if repository else ()


def _is_protected_by_name(path: WorkspacePath, kind: FileKind) -> bool:
    protects = path.rules.protects
    # A symlink can stand for a file or for a folder.
    return protects(str(path), kind is FileKind.DIR) or (
        kind is FileKind.LINK and protects(str(path), True)
    )


def _links_in(folder: WorkspacePath, depth: int = 0) -> list[str]:
    """Returns the symlinks in a folder, and those in its subfolders such as `.claude`."""
    if folder.kind is not FileKind.DIR:
        return []
    with folder.folder() as descriptor, os.scandir(descriptor) as entries:
        kinds = {entry.name: FileKind.of_entry(entry) for entry in entries}
    links = [name for name, kind in kinds.items() if kind is FileKind.LINK]
    for name, kind in kinds.items() if depth < LINK_DEPTH else ():
        is_dot_folder = kind is FileKind.DIR and (depth or name.startswith("."))
        if is_dot_folder and folder.rules.protects_by_name(folder.prefix + name, True):
            with _skip_if_refused():
                links += (f"{name}/{link}" for link in _links_in(folder.child(name), depth + 1))
    return links


def _protected_targets(folder: WorkspacePath, links: Iterable[str]) -> Iterator[str]:
    """Yields where protected names lead, such as `.vscode -> tools/vscode`."""
    protects = folder.rules.protects
    for link in links:
        if protects(folder.prefix + link, False) or protects(folder.prefix + link, True):
            with _skip_if_refused():
                yield str(walk_path(folder, link))


@contextmanager
def _skip_if_refused() -> Iterator[None]:
    """Skips an entry that is hidden or gone, since it leads to nothing that is writable."""
    try:
        yield
    except HitchError as error:
        if error.code is Code.POLICY_INVALID:
            raise
