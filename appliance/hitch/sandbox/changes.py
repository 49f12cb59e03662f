"""Classifies a sandbox's changes, and writes the permitted ones through the gate.

A change is one of three things: build output, which is kept off the host; written, as part of one
changeset that goes through the gate; or withheld, with a reason. The owner is asked about those
withheld changes that they can approve.
"""

import hashlib
import os
import shlex
import tempfile
from collections.abc import Callable, Mapping, Sequence, Set
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from enum import StrEnum
from pathlib import Path

from hitch.common.errors import Code, HitchError
from hitch.gate.apply import Gate
from hitch.gate.approvals.proposals import Approval
from hitch.gate.approvals.store import ApprovalStore
from hitch.gate.approvals.writes import hold_changes
from hitch.gate.journal import Journal, JournalRecord
from hitch.gate.review import review_changes
from hitch.git.hidden_files import open_workspace
from hitch.git.ignore import find_ignored
from hitch.policy.settings import Host, Registration
from hitch.sandbox.git_guard import GitHint, GitOutcome
from hitch.sandbox.request import CommandRequest
from hitch.snapshots.file_changes import FileChange, folders_above
from hitch.workspace.changeset import (
    MISSING,
    Aliases,
    Change,
    FileContent,
    FolderContent,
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
class AppliedChanges:
    # The journal's record of what was written. None if nothing was.
    record: JournalRecord | None = None
    withheld: dict[str, WithholdReason] = field(default_factory=dict)
    # The build output, and whether it is to be kept for later commands.
    build_output: Sequence[FileChange] = ()
    keeps_build_output: bool = False
    # Why nothing at all was written.
    withhold_all: WithholdReason | None = None
    touched: Sequence[FileChange] = ()
    git_hint: str | None = None
    # The request to the owner, and those of the withheld paths that it covers.
    approval: Approval | None = None
    approval_paths: frozenset[str] = frozenset()
    approval_hint: str | None = None


@dataclass(frozen=True)
class KeptRepository:
    """In a draft, what the command did to .git lasts."""

    store: Callable[[], None]
    # What git tracks after the command. None of it is build output.
    tracked: frozenset[str]


def apply_changes(
    gate: Gate,
    approvals: ApprovalStore | None,
    request: CommandRequest,
    scan: Scan,
    untrusted: Sequence[FileChange],
    git: GitOutcome,
    withhold_all: WithholdReason | None,
    draft_git: KeptRepository | None = None,
) -> AppliedChanges:
    """Writes the permitted changes as one changeset, and asks the owner about those that may wait.

    With `withhold_all` it writes nothing, and lists every change as withheld. Without `approvals`
    it asks nobody.
    """
    if not (untrusted or git.lost_state or draft_git):
        return AppliedChanges(git_hint=git.advice)
    with gate.exclusive():
        tracked = draft_git.tracked if draft_git else frozenset()
        found = classify_changes(request.workspace, scan, untrusted, tracked)
        plan = _plan_write(request.workspace, found, git.advice, withhold_all)
        if not plan.withhold_all:
            _obey_git_guard(plan, git, request, gate.journal)
        not_written = [*plan.withheld, *_list_paths(scan, found.build_output)]
        plan.to_write = _without_empty_folders(plan.to_write, not_written)
        record = _write(gate, request, plan, draft_git)
        applied = AppliedChanges(
            record,
            plan.withheld,
            found.build_output,
            keeps_build_output=not plan.withhold_all,
            withhold_all=plan.withhold_all,
            touched=found.touched,
            git_hint=plan.git_hint,
        )
        if plan.to_ask and approvals and not plan.withhold_all:
            applied = _ask_owner(approvals, request, plan.to_ask, applied)
    return replace(applied, withheld=plan.list_withheld())


@dataclass(frozen=True)
class ClassifiedChanges:
    # These go to the gate.
    changes: list[Change] = field(default_factory=list)
    # Build output, which never reaches the workspace.
    build_output: list[FileChange] = field(default_factory=list)
    # These have a new modification time, but the content that the command started from.
    touched: list[FileChange] = field(default_factory=list)
    # These would replace what someone else wrote meanwhile.
    conflicts: list[Change] = field(default_factory=list)
    # By path from the workspace's root.
    withheld: dict[str, WithholdReason] = field(default_factory=dict)


def classify_changes(
    workspace: Workspace,
    scan: Scan,
    untrusted: Sequence[FileChange],
    tracked: Set[str] = frozenset(),
) -> ClassifiedChanges:
    """Checks each path against the policy, and sorts the changes. It writes nothing."""
    result = ClassifiedChanges()
    checked = _CheckedPaths(workspace.recheck(scan.project))
    candidates: dict[WorkspacePath, FileChange] = {}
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
    workspace: Workspace, project: WorkspacePath, changes: Mapping[WorkspacePath, FileChange]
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
    workspace: Workspace, changes: Mapping[WorkspacePath, FileChange], new: list[str]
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
    scan: Scan, path: WorkspacePath, change: FileChange, aliases: Aliases, result: ClassifiedChanges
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


def _read_state_after(change: FileChange) -> PathState:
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


@dataclass
class _WritePlan:
    to_write: list[Change]
    # By path from the workspace's root.
    withheld: dict[str, WithholdReason]
    # The withheld changes that the owner may still approve.
    to_ask: list[Change]
    # Why not even `to_write` is written.
    withhold_all: WithholdReason | None
    git_hint: GitHint | None

    def list_withheld(self) -> dict[str, WithholdReason]:
        """Returns all that was not written, without the folders above other such paths."""
        withheld = dict(self.withheld)
        if self.withhold_all:
            withheld |= {str(change.path): self.withhold_all for change in self.to_write}
        implied = set(folders_above(withheld))
        return {path: reason for path, reason in withheld.items() if path not in implied}


def _plan_write(
    workspace: Workspace,
    found: ClassifiedChanges,
    git_hint: GitHint | None,
    withhold_all: WithholdReason | None,
) -> _WritePlan:
    """Sets aside what policy refuses, since the gate would refuse the whole changeset for it."""
    review = review_changes(workspace, found.changes)
    refused = {str(each.change.path): WithholdReason.of(each.error) for each in review.refused}
    protected = [each.change for each in review.refused if each.error.code is Code.PROTECTED_PATH]
    to_ask = [*protected, *found.conflicts]
    return _WritePlan(review.passed, found.withheld | refused, to_ask, withhold_all, git_hint)


def _obey_git_guard(
    plan: _WritePlan, git: GitOutcome, request: CommandRequest, journal: Journal
) -> None:
    """Withholds everything if the command left a commit, a stash or another branch behind.

    Otherwise it sets aside the changes by which git may have discarded uncommitted work.
    """
    if git.lost_state:
        plan.withhold_all, plan.git_hint = WithholdReason.GIT, git.lost_state
        # .git itself is listed, so that the list is never empty.
        repository = request.project.prefix + git.lost_root
        others = [path for path in plan.withheld if not path.startswith(f"{repository}/")]
        plan.withheld = dict.fromkeys([repository, *others], WithholdReason.GIT)
    elif owners_work := git.find_owners_work(request, journal, plan.to_write):
        waiting = {str(change.path): WithholdReason.GIT for change in owners_work}
        plan.to_write = [change for change in plan.to_write if str(change.path) not in waiting]
        plan.withheld |= waiting
        plan.to_ask += owners_work
        plan.git_hint = GitHint.OWNERS_WORK


def _write(
    gate: Gate, request: CommandRequest, plan: _WritePlan, draft_git: KeptRepository | None
) -> JournalRecord | None:
    if plan.withhold_all:
        return None
    try:
        if draft_git:
            # The repository goes first, or a crash after `git stash` would lose the stashed work.
            gate.check(request.workspace, plan.to_write)
            draft_git.store()
        if not plan.to_write:
            return None
        return gate.apply(request.workspace, plan.to_write, _summary(request))
    except HitchError as error:
        if error.code not in (Code.TOO_LARGE, Code.CONFLICT):
            raise
        plan.withhold_all = WithholdReason.of(error)
        return None


def _list_paths(scan: Scan, changes: Sequence[FileChange]) -> list[str]:
    return [scan.project.prefix + change.path for change in changes]


def _without_empty_folders(passed: list[Change], not_written: Sequence[str]) -> list[Change]:
    """Leaves out a new folder that was made only to hold what is not written."""
    new = {str(change.path) for change in passed if isinstance(change.after, FolderContent)}
    needless = new.intersection(folders_above(not_written))
    needless -= set(folders_above(str(c.path) for c in passed if str(c.path) not in needless))
    return [change for change in passed if str(change.path) not in needless]


def _ask_owner(
    approvals: ApprovalStore,
    request: CommandRequest,
    held: Sequence[Change],
    applied: AppliedChanges,
) -> AppliedChanges:
    """Adds an approval request for `held`. The rest is written, so a failure is only a hint."""
    workspace, summary = request.workspace, _summary(request)
    try:
        top = workspace.top()
        # The paths are looked up again, since what was written may have made their folders.
        changes = [
            replace(each, path=top.descend(str(each.path) + "/" * (each.kind is FileKind.DIR)))
            for each in held
        ]
        asked = hold_changes(
            approvals, request.requester, workspace, changes, summary, applied.withheld
        )
    except HitchError as error:
        hint = f"What was withheld is not kept. {error.message} {error.hint}"
        return replace(applied, approval_hint=hint)
    if asked is None:
        return applied
    approval, paths = asked
    if applied.record:
        approvals.add_written(approval.approval_id, applied.record.id)
    hint = f"What has an approvalId is the owner's to decide. {approval.hint}"
    shown = None if request.identity.is_owner else hint
    return replace(applied, approval=approval, approval_paths=paths, approval_hint=shown)


def _summary(request: CommandRequest) -> str:
    return shlex.join(request.argv)[:200]
