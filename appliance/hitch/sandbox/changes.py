"""MERGED: write one docstring for this file.

Which of a command's effects are build output: no diff would show them, so they never land.

Sorting a command's effects: changes for the gate, build output, and what is withheld.

Taking a command's effects through the gate.
"""

import shlex
import stat
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from enum import StrEnum
from pathlib import Path

from hitch.common.errors import Code, HitchError
from hitch.gate.apply import Gate
from hitch.gate.approvals import writes
from hitch.gate.approvals.proposals import Approval
from hitch.gate.approvals.store import ApprovalStore
from hitch.gate.journal import JournalRecord
from hitch.gate.review import review_changes
from hitch.git.hidden_files import open_workspace
from hitch.git.ignore import find_ignored
from hitch.policy.settings import Host, Registration
from hitch.sandbox.git_guard import GitHint, GitOutcome
from hitch.sandbox.request import CommandRequest
from hitch.views.file_changes import FileChange
from hitch.views.view import folders_above
from hitch.workspace.changeset import Change, FileContent, LinkContent, hash_stream
from hitch.workspace.paths import WorkspacePath
from hitch.workspace.projects import installed_folder
from hitch.workspace.registry import Workspace
from hitch.workspace.root import FileKind
from hitch.workspace.scanning import Scan

MAX_IGNORE_BYTES = 1024 * 1024


def _find_build_output(
    workspace: Workspace, project: WorkspacePath, effects: Mapping[WorkspacePath, FileChange]
) -> set[WorkspacePath]:
    output, questions = set(), {}
    new_environments = {
        path.parent
        for path in effects
        if path.name == "pyvenv.cfg" and path.parent and path.parent.kind is FileKind.MISSING
    }
    for path, effect in effects.items():
        is_dir = FileKind.DIR is (path.kind if effect.kind is FileKind.MISSING else effect.kind)
        if (
            path.parent in output
            or path in new_environments
            or path.rules.caches.decides(str(path), is_dir)
            or ((is_dir or effect.kind is FileKind.LINK) and installed_folder(path))
        ):
            output.add(path)
        else:
            questions[effect.path + "/" * is_dir] = path
    if questions:
        new = [question for question, path in questions.items() if path.kind is FileKind.MISSING]
        answers = find_ignored(workspace, project, questions) | _newly_ignored(
            workspace, effects, new
        )
        # An attempt on a path that policy names is reported even where git ignores it, unless
        # it lies in a folder of output. Sorted, each folder comes before its entries.
        for answer in sorted(answers):
            path = questions[answer]
            is_named = path.rules.protects_by_name(str(path), answer.endswith("/"))
            if path.parent in output or not is_named:
                output.add(path)
    return output


def _newly_ignored(
    workspace: Workspace, effects: Mapping[WorkspacePath, FileChange], new: list[str]
) -> set[str]:
    """By the .gitignore files that the command itself wrote, which are not on the host yet."""
    written = {
        effect.path: effect.content
        for path, effect in effects.items()
        if path.name == ".gitignore" and isinstance(effect.content, FileContent)
    }
    if not written or not new:
        return set()
    with tempfile.TemporaryDirectory() as scratch:
        for name, file in written.items():
            Path(scratch, name).parent.mkdir(parents=True, exist_ok=True)
            with file.open() as stream:
                Path(scratch, name).write_bytes(stream.read(MAX_IGNORE_BYTES))
        alone = open_workspace(Registration(root=scratch), workspace.policy, Host())
        with closing(alone.root):
            return find_ignored(alone, alone.top(), new)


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
    changes: list[Change] = field(default_factory=list)
    output: list[FileChange] = field(default_factory=list)
    # They would replace what someone else wrote meanwhile.
    conflicts: list[Change] = field(default_factory=list)
    # By path from the workspace's root.
    withheld: dict[str, WithholdReason] = field(default_factory=dict)


def classify_changes(
    workspace: Workspace, survey: Scan, untrusted: Sequence[FileChange]
) -> ClassifiedChanges:
    result = ClassifiedChanges()
    checked = _CheckedPaths(workspace.recheck(survey.project))
    candidates: dict[WorkspacePath, FileChange] = {}
    for effect in _spelt_out(survey, untrusted):
        try:
            path = checked.path(effect.path, effect.kind)
        except HitchError as error:
            result.withheld[survey.project.prefix + effect.path] = WithholdReason.of(error)
            continue
        if effect.kind is FileKind.SPECIAL:
            result.withheld[str(path)] = WithholdReason.SPECIAL
        else:
            candidates[path] = effect
    output = _find_build_output(workspace, survey.project, candidates)
    for path, effect in candidates.items():
        if path in output:
            result.output.append(effect)
        elif _is_as_on_host(path, effect):
            continue
        elif _was_changed_meanwhile(survey, path, effect):
            result.withheld[str(path)] = WithholdReason.CONFLICT
            result.conflicts.append(Change(path, effect.content))
        else:
            result.changes.append(Change(path, effect.content))
    return result


class _CheckedPaths:
    """Checked paths by the rules as they are now, each folder looked up once."""

    def __init__(self, project: WorkspacePath) -> None:
        self._folders = {"": project}

    def path(self, relative: str, kind: FileKind) -> WorkspacePath:
        folder, _, name = relative.rpartition("/")
        if folder not in self._folders:
            self._folders[folder] = self.path(folder, FileKind.DIR)
        return self._folders[folder].child(name, as_dir=kind is FileKind.DIR)


def _spelt_out(survey: Scan, effects: Sequence[FileChange]) -> Iterator[FileChange]:
    """Removing a folder removes what the command could see in it, and nothing hidden or newer."""
    named = {effect.path for effect in effects}
    for effect in effects:
        yield effect
        if effect.kind is not FileKind.DIR or effect.is_emptied:
            for path in survey.below(effect.path):
                if path not in named:
                    named.add(path)
                    yield FileChange(path, FileKind.MISSING)


def _is_as_on_host(path: WorkspacePath, effect: FileChange) -> bool:
    """A file that was only opened for writing is in the upper layer too."""
    if path.kind is not effect.kind:
        return False
    match effect.content:
        case LinkContent(target):
            return target == path.link_target()
        case FileContent() as file:
            status = path.stat()
            if not status or (status.st_size, status.st_mode & 0o777) != (file.size, file.mode):
                return False
            with path.open() as ours, file.open() as theirs:
                return hash_stream(ours) == hash_stream(theirs)
    return True


def _was_changed_meanwhile(survey: Scan, path: WorkspacePath, effect: FileChange) -> bool:
    if path.kind is not survey.kind(effect.path):
        return True
    status = path.stat()
    return bool(
        status and not stat.S_ISDIR(status.st_mode) and status.st_ctime_ns > survey.started_ns
    )


@dataclass(frozen=True)
class ApprovalAsked:
    """Those of the withheld changes that the owner is asked about."""

    approval: Approval | None = None
    paths: frozenset[str] = frozenset()
    hint: str | None = None


@dataclass(frozen=True)
class AppliedChanges:
    record: JournalRecord | None = None
    withheld: dict[str, WithholdReason] = field(default_factory=dict)
    output: Sequence[FileChange] = ()
    referral: ApprovalAsked = field(default_factory=ApprovalAsked)
    git_hint: GitHint | None = None
    # Whether the command's build output lasts.
    keeps_output: bool = False


def apply_changes(
    gate: Gate,
    approvals: ApprovalStore | None,
    request: CommandRequest,
    survey: Scan,
    untrusted: Sequence[FileChange],
    git: GitOutcome,
    withhold: WithholdReason | None,
) -> AppliedChanges:
    """Apply what may be applied, as one changeset. With `withhold`, only name it.

    Without `approvals`, as in the probe, nobody is asked about the rest.
    """
    git_hint = git.advice
    if not (untrusted or git.lost_state):
        return AppliedChanges(git_hint=git_hint)
    workspace, referral = request.workspace, ApprovalAsked()
    with gate.exclusive():
        effects = classify_changes(workspace, survey, untrusted)
        verdict = review_changes(workspace, effects.changes)
        withheld = effects.withheld | {
            str(refusal.change.path): WithholdReason.of(refusal.error)
            for refusal in verdict.refused
        }
        passed, owners_work = verdict.passed, list[Change]()
        if not withhold and (refusal := git.refusal([*effects.changes, *effects.conflicts])):
            withhold, git_hint = WithholdReason.GIT, refusal
            # With .git among them, the list is never empty.
            repository = survey.project.prefix + ".git"
            others = [path for path in withheld if not path.startswith(f"{repository}/")]
            withheld = dict.fromkeys([repository, *others], WithholdReason.GIT)
        if not withhold and (owners_work := git.needing_approval(request, gate.journal, passed)):
            git_hint = GitHint.OWNERS_WORK
            waiting = {str(change.path): WithholdReason.GIT for change in owners_work}
            passed = [change for change in passed if str(change.path) not in waiting]
            withheld |= waiting
        keeps_output = not withhold
        passed = _without_empty_folders(passed, withheld)
        record = None
        try:
            if passed and not withhold:
                record = gate.apply(workspace, passed, _summary(request))
        except HitchError as error:
            if error.code not in (Code.TOO_LARGE, Code.CONFLICT):
                raise
            withhold = WithholdReason.of(error)
        protected = [r.change for r in verdict.refused if r.error.code is Code.PROTECTED_PATH]
        if (held := [*protected, *effects.conflicts, *owners_work]) and approvals and not withhold:
            referral = _refer(approvals, request, held, withheld)
    if withhold:
        withheld |= {str(change.path): withhold for change in passed}
    implied = set(folders_above(withheld))
    withheld = {path: reason for path, reason in withheld.items() if path not in implied}
    return AppliedChanges(record, withheld, effects.output, referral, git_hint, keeps_output)


def _refer(
    approvals: ApprovalStore,
    request: CommandRequest,
    held: Sequence[Change],
    reasons: dict[str, WithholdReason],
) -> ApprovalAsked:
    """The rest has landed, so nothing here is a failure of the command."""
    workspace = request.workspace
    try:
        top = workspace.top()
        # Looked up again, since what has landed may have made their folders.
        anew = [
            replace(each, path=top.descend(str(each.path) + "/" * (each.kind is FileKind.DIR)))
            for each in held
        ]
        passed = writes.review_approvable(workspace, anew).passed
        paths = frozenset(str(each.path) for each in passed)
        if not paths - set(folders_above(reasons)):
            return ApprovalAsked()
        proposal = writes.propose_writes(passed, _summary(request), reasons)
        approval = approvals.ask(request.asker, proposal)
    except HitchError as error:
        return ApprovalAsked(hint=f"What was withheld is not kept. {error.message} {error.hint}")
    hint = f"What has an approvalId is the owner's to decide. {approval.hint}"
    return ApprovalAsked(approval, paths, None if request.identity.is_owner else hint)


def _summary(request: CommandRequest) -> str:
    return shlex.join(request.argv)[:200]


def _without_empty_folders(
    passed: list[Change], withheld: dict[str, WithholdReason]
) -> list[Change]:
    """Leave out a new folder that was made only to hold what is withheld."""
    needless = set(folders_above(withheld))
    needless -= set(folders_above(str(c.path) for c in passed if str(c.path) not in needless))
    return [change for change in passed if str(change.path) not in needless]
