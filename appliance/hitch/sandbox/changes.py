"""Writes a sandbox's permitted changes through the gate, and withholds the others.

A change is one of three things: build output, which is kept off the host; written, as part of one
changeset that goes through the gate; or withheld, with a reason. The owner is asked about those
withheld changes that they can approve.
"""

import shlex
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from hitch.common.errors import Code, HitchError
from hitch.gate.apply import Gate
from hitch.gate.approvals.proposals import Approval
from hitch.gate.approvals.store import ApprovalStore
from hitch.gate.approvals.writes import hold_changes
from hitch.gate.journal import Journal, JournalRecord
from hitch.gate.review import review_changes
from hitch.sandbox.classification import ClassifiedChanges, WithholdReason, classify_changes
from hitch.sandbox.git_guard import GitHint, GitOutcome
from hitch.sandbox.request import CommandRequest
from hitch.snapshots.file_changes import UntrustedChange, folders_above
from hitch.workspace.changeset import (
    Change,
    FolderContent,
)
from hitch.workspace.registry import Workspace
from hitch.workspace.root import FileKind
from hitch.workspace.scanning import Scan


@dataclass(frozen=True)
class AppliedChanges:
    # The journal's record of what was written. None if nothing was.
    record: JournalRecord | None = None
    withheld: dict[str, WithholdReason] = field(default_factory=dict)
    # The build output, and whether it is to be kept for later commands.
    build_output: Sequence[UntrustedChange] = ()
    keeps_build_output: bool = False
    # Why nothing at all was written.
    withhold_reason: WithholdReason | None = None
    touched: Sequence[UntrustedChange] = ()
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
    untrusted: Sequence[UntrustedChange],
    git: GitOutcome,
    withhold_reason: WithholdReason | None,
    draft_git: KeptRepository | None = None,
) -> AppliedChanges:
    """Writes the permitted changes as one changeset, and asks the owner about those that may wait.

    With `withhold_reason` it writes nothing, and lists every change as withheld. Without
    `approvals` it asks nobody.
    """
    if not (untrusted or git.lost_state or draft_git):
        return AppliedChanges(git_hint=git.advice)
    with gate.exclusive():
        tracked = draft_git.tracked if draft_git else frozenset()
        found = classify_changes(request.workspace, scan, untrusted, tracked)
        plan = _set_aside_refused(request.workspace, found, git.advice, withhold_reason)
        if not plan.withhold_reason:
            _obey_git_guard(plan, git, request, gate.journal)
        not_written = [*plan.withheld, *_list_paths(scan, found.build_output)]
        plan.to_write = _without_empty_folders(plan.to_write, not_written)
        record = _write(gate, request, plan, draft_git)
        applied = AppliedChanges(
            record,
            plan.withheld,
            found.build_output,
            keeps_build_output=not plan.withhold_reason,
            withhold_reason=plan.withhold_reason,
            touched=found.touched,
            git_hint=plan.git_hint,
        )
        if plan.to_ask and approvals and not plan.withhold_reason:
            applied = _ask_owner(approvals, request, plan.to_ask, applied)
    return replace(applied, withheld=plan.list_withheld())


@dataclass
class _WritePlan:
    to_write: list[Change]
    # By path from the workspace's root.
    withheld: dict[str, WithholdReason]
    # The withheld changes that the owner may still approve.
    to_ask: list[Change]
    # Why not even `to_write` is written.
    withhold_reason: WithholdReason | None
    git_hint: GitHint | None

    def list_withheld(self) -> dict[str, WithholdReason]:
        """Returns all that was not written, without the folders above other such paths."""
        withheld = dict(self.withheld)
        if self.withhold_reason:
            withheld |= {str(change.path): self.withhold_reason for change in self.to_write}
        implied = set(folders_above(withheld))
        return {path: reason for path, reason in withheld.items() if path not in implied}


def _set_aside_refused(
    workspace: Workspace,
    found: ClassifiedChanges,
    git_hint: GitHint | None,
    withhold_reason: WithholdReason | None,
) -> _WritePlan:
    """Sets aside what policy refuses, since the gate would refuse the whole changeset for it."""
    review = review_changes(workspace, found.changes)
    refused = {str(each.change.path): WithholdReason.of(each.error) for each in review.refused}
    protected = [each.change for each in review.refused if each.error.code is Code.PROTECTED_PATH]
    to_ask = [*protected, *found.conflicts]
    return _WritePlan(review.passed, found.withheld | refused, to_ask, withhold_reason, git_hint)


def _obey_git_guard(
    plan: _WritePlan, git: GitOutcome, request: CommandRequest, journal: Journal
) -> None:
    """Withholds everything if the command left a commit, a stash or another branch behind.

    Otherwise it sets aside the changes by which git may have discarded uncommitted work.
    """
    if git.lost_state:
        plan.withhold_reason, plan.git_hint = WithholdReason.GIT, git.lost_state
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
    if plan.withhold_reason:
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
        plan.withhold_reason = WithholdReason.of(error)
        return None


def _list_paths(scan: Scan, changes: Sequence[UntrustedChange]) -> list[str]:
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
