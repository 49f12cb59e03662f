"""Sorts a sandbox's changes into build output, conflicts, refused paths, and what may be written.

It compares what the command started from, what it left, and what the owner has now.
"""

import hashlib
import os
import tempfile
from collections.abc import Mapping, Sequence, Set
from contextlib import closing, suppress
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path

from hitch.common.errors import Code, HitchError
from hitch.git.hidden_files import open_workspace
from hitch.git.ignore import find_ignored
from hitch.policy.settings import Host, Registration
from hitch.snapshots.file_changes import UntrustedChange
from hitch.workspace.changeset import (
    MISSING,
    Aliases,
    Change,
    FileContent,
    LinkContent,
    PathState,
    hash_stream,
    read_state,
)
from hitch.workspace.letter_case import find_aliases, find_case_clashes
from hitch.workspace.paths import WorkspacePath
from hitch.workspace.projects import installed_folder
from hitch.workspace.registry import Workspace
from hitch.workspace.root import FileKind
from hitch.workspace.scanning import Scan

MAX_IGNORE_BYTES = 1024 * 1024


class WithholdReason(StrEnum):
    DENIED = "denied"
    PROTECTED = "protected"
    READ_ONLY = "read-only"
    CONFLICT = "conflict"
    GIT = "git"
    SPECIAL = "special file"
    LINK = "symlink leaves the project"
    BAD_PATH = "path cannot be made"
    TOO_LARGE = "too large"
    UNFINISHED = "command did not finish"
    NOT_KEPT = "keep_changes is false"

    @classmethod
    def of(cls, error: HitchError) -> "WithholdReason":
        return _REASONS.get(error.code, cls.BAD_PATH)


_REASONS = {
    Code.ACCESS_DENIED_SENSITIVE_FILE: WithholdReason.DENIED,
    Code.PROTECTED_PATH: WithholdReason.PROTECTED,
    Code.MODE_DISABLED: WithholdReason.READ_ONLY,
    Code.PATH_OUTSIDE_WORKSPACE: WithholdReason.LINK,
    Code.CONFLICT: WithholdReason.CONFLICT,
    Code.TOO_LARGE: WithholdReason.TOO_LARGE,
}


@dataclass(frozen=True)
class ClassifiedChanges:
    # These have checked paths, and are still to be reviewed.
    changes: list[Change] = field(default_factory=list)
    # Build output, which never reaches the workspace.
    build_output: list[UntrustedChange] = field(default_factory=list)
    # These have a new modification time, but the content that the command started from.
    touched: list[UntrustedChange] = field(default_factory=list)
    # These would replace what someone else wrote meanwhile.
    conflicts: list[Change] = field(default_factory=list)
    # By path from the workspace's root.
    withheld: dict[str, WithholdReason] = field(default_factory=dict)


def classify_changes(
    workspace: Workspace,
    scan: Scan,
    untrusted: Sequence[UntrustedChange],
    tracked: Set[str] = frozenset(),
) -> ClassifiedChanges:
    """Checks each path against the policy, and sorts the changes. It writes nothing."""
    result = ClassifiedChanges()
    checked = _CheckedPaths(workspace.recheck(scan.project))
    candidates: dict[WorkspacePath, UntrustedChange] = {}
    for change in untrusted:
        try:
            path = checked.path(change.path, change.kind)
        except HitchError as error:
            result.withheld[scan.project.prefix + change.path] = WithholdReason.of(error)
            continue
        if change.kind is FileKind.SPECIAL:
            result.withheld[str(path)] = WithholdReason.SPECIAL
        else:
            candidates[path] = change
    output = _find_build_output(workspace, scan.project, candidates)
    output -= {path for path in output if candidates[path].path in tracked}
    after = {path: change.kind for path, change in candidates.items() if path not in output}
    clashes = find_case_clashes(workspace.root, after)
    aliases = find_aliases(workspace.root, (path.parts for path in after))
    for path, change in candidates.items():
        if path in output:
            result.build_output.append(change)
        elif path in clashes:
            result.withheld[str(path)] = WithholdReason.BAD_PATH
        else:
            _compare_versions(scan, path, change, aliases, result)
    # A new spelling can be written only if the old one goes.
    for each in [each for each in result.changes if each.path.parts in aliases]:
        is_blocked = "/".join(aliases[each.path.parts]) in result.withheld
        if is_blocked and workspace.root.lstat(each.path.parts):
            result.changes.remove(each)
            result.withheld[str(each.path)] = WithholdReason.CONFLICT
            result.conflicts.append(each)
    return result


class _CheckedPaths:
    """Checks paths by the rules as they are now, and looks up each folder only once."""

    def __init__(self, project: WorkspacePath) -> None:
        self._folders = {"": project}

    def path(self, relative: str, kind: FileKind) -> WorkspacePath:
        folder, _, name = relative.rpartition("/")
        if folder not in self._folders:
            self._folders[folder] = self.path(folder, FileKind.DIR)
        return self._folders[folder].child(name, as_dir=kind is FileKind.DIR)


def _find_build_output(
    workspace: Workspace, project: WorkspacePath, changes: Mapping[WorkspacePath, UntrustedChange]
) -> set[WorkspacePath]:
    """Returns the paths that are caches, installed packages, or ignored by git."""
    output, to_check = set(), {}
    new_environments = {
        path.parent
        for path in changes
        if path.name == "pyvenv.cfg" and path.parent and path.parent.kind is FileKind.MISSING
    }
    for path, change in changes.items():
        is_dir = FileKind.DIR is (path.kind if change.kind is FileKind.MISSING else change.kind)
        if (
            path.parent in output
            or path in new_environments
            or path.rules.caches.decides(str(path), is_dir)
            or ((is_dir or change.kind is FileKind.LINK) and installed_folder(path))
        ):
            output.add(path)
        else:
            to_check[change.path + "/" * is_dir] = path
    if to_check:
        new = [name for name, path in to_check.items() if path.kind is FileKind.MISSING]
        ignored = find_ignored(workspace, project, to_check)
        ignored |= _find_newly_ignored(workspace, changes, new)
        # A write to a path that policy protects by name is reported even if git ignores it, unless
        # it lies in a folder of output. Sorting puts each folder before its entries.
        for name in sorted(ignored):
            path = to_check[name]
            is_named = path.rules.protects_by_name(str(path), name.endswith("/"))
            if path.parent in output or not is_named:
                output.add(path)
    return output


def _find_newly_ignored(
    workspace: Workspace, changes: Mapping[WorkspacePath, UntrustedChange], new: list[str]
) -> set[str]:
    """Returns those of `new` that are ignored by a .gitignore which the command itself wrote."""
    written = {
        change.path: change.content
        for path, change in changes.items()
        if path.name == ".gitignore" and isinstance(change.content, FileContent)
    }
    if not written or not new:
        return set()
    with tempfile.TemporaryDirectory() as scratch:
        for name, file in written.items():
            Path(scratch, name).parent.mkdir(parents=True, exist_ok=True)
            with file.open() as stream:
                Path(scratch, name).write_bytes(stream.read(MAX_IGNORE_BYTES))
        temporary = open_workspace(Registration(root=scratch), workspace.policy, Host())
        with closing(temporary.root):
            return find_ignored(temporary, temporary.top(), new)


def _compare_versions(
    scan: Scan,
    path: WorkspacePath,
    change: UntrustedChange,
    aliases: Aliases,
    result: ClassifiedChanges,
) -> None:
    """Compares what the command started from, what it left, and what the owner has now."""
    was_folder = scan.kind(change.path) is FileKind.DIR
    before = change.basis or (PathState(FileKind.DIR) if was_folder else MISSING)
    on_disk = PathState(path.kind)
    with suppress(PermissionError):
        on_disk = read_state(path.root, path.parts, aliases)
    # A new file is not read, since there is nothing to compare it with.
    is_compared = before.sha256 or on_disk.kind is change.kind
    after = _read_state_after(change) if is_compared else PathState(change.kind)
    if _have_same_content(after, before):
        result.touched.append(change)
    elif _have_same_content(after, on_disk):
        return  # The owner's file is already so.
    elif _have_same_content(before, on_disk):  # Nobody else has changed it.
        result.changes.append(Change(path, change.content, basis_sha256=before.sha256))
    else:
        result.withheld[str(path)] = WithholdReason.CONFLICT
        result.conflicts.append(Change(path, change.content))


def _read_state_after(change: UntrustedChange) -> PathState:
    match change.content:
        case LinkContent(target):
            return PathState(change.kind, hashlib.sha256(os.fsencode(target)).hexdigest())
        case FileContent() as file:
            with file.open() as stream:
                return PathState(change.kind, hash_stream(stream), file.mode)
    return PathState(change.kind)


def _have_same_content(one: PathState, other: PathState) -> bool:
    """A file's mode counts too, except its owner's read bit, which every copy has."""
    is_same_mode = one.kind is not FileKind.FILE or not (one.mode ^ other.mode) & 0o377
    return (one.kind, one.sha256) == (other.kind, other.sha256) and is_same_mode
