"""Taking a command's effects through the gate."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from hitch.approvals import writes
from hitch.approvals.approval import Approval
from hitch.approvals.store import Approvals
from hitch.errors import Code, HitchError
from hitch.sandbox.effects import Effect
from hitch.sandbox.git.guard import GitHint, GitOutcome
from hitch.sandbox.requests import Request
from hitch.sandbox.sorting import Reason, sort
from hitch.sandbox.views.mask import folders_above
from hitch.workspace.changes.changeset import Change
from hitch.workspace.changes.gate import Gate
from hitch.workspace.changes.journal import Record
from hitch.workspace.changes.review import review
from hitch.workspace.root import Kind
from hitch.workspace.survey import Survey


@dataclass(frozen=True)
class Referral:
    """Those of the withheld changes that the owner is asked about."""

    approval: Approval | None = None
    paths: frozenset[str] = frozenset()
    hint: str | None = None


@dataclass(frozen=True)
class Landing:
    record: Record | None = None
    withheld: dict[str, Reason] = field(default_factory=dict)
    output: Sequence[Effect] = ()
    referral: Referral = field(default_factory=Referral)
    git_hint: GitHint | None = None
    # Whether the command's build output lasts.
    keeps_output: bool = False


def land(
    gate: Gate,
    approvals: Approvals | None,
    request: Request,
    survey: Survey,
    untrusted: Sequence[Effect],
    git: GitOutcome,
    withhold: Reason | None,
) -> Landing:
    """Apply what may be applied, as one changeset. With `withhold`, only name it.

    Without `approvals`, as in the probe, nobody is asked about the rest.
    """
    git_hint = git.advice
    if not (untrusted or git.lost_state):
        return Landing(git_hint=git_hint)
    workspace, referral = request.workspace, Referral()
    with gate.exclusive():
        effects = sort(workspace, survey, untrusted)
        verdict = review(workspace, effects.changes)
        withheld = effects.withheld | {
            str(refusal.change.path): Reason.of(refusal.error) for refusal in verdict.refused
        }
        passed, owners_work = verdict.passed, list[Change]()
        if not withhold and (refusal := git.refusal([*effects.changes, *effects.conflicts])):
            withhold, git_hint = Reason.GIT, refusal
            # With .git among them, the list is never empty.
            repository = survey.project.prefix + ".git"
            others = [path for path in withheld if not path.startswith(f"{repository}/")]
            withheld = dict.fromkeys([repository, *others], Reason.GIT)
        if not withhold and (owners_work := git.needing_approval(request, gate.journal, passed)):
            git_hint = GitHint.OWNERS_WORK
            waiting = {str(change.path): Reason.GIT for change in owners_work}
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
            withhold = Reason.of(error)
        protected = [r.change for r in verdict.refused if r.error.code is Code.PROTECTED_PATH]
        if (held := [*protected, *effects.conflicts, *owners_work]) and approvals and not withhold:
            referral = _refer(approvals, request, held, withheld)
    if withhold:
        withheld |= {str(change.path): withhold for change in passed}
    implied = set(folders_above(withheld))
    withheld = {path: reason for path, reason in withheld.items() if path not in implied}
    return Landing(record, withheld, effects.output, referral, git_hint, keeps_output)


def _refer(
    approvals: Approvals, request: Request, held: Sequence[Change], reasons: dict[str, Reason]
) -> Referral:
    """The rest has landed, so nothing here is a failure of the command."""
    workspace = request.workspace
    try:
        top = workspace.top()
        # Looked up again, since what has landed may have made their folders.
        anew = [
            replace(each, path=top.descend(str(each.path) + "/" * (each.kind is Kind.DIR)))
            for each in held
        ]
        passed = writes.approvable(workspace, anew).passed
        paths = frozenset(str(each.path) for each in passed)
        if not paths - set(folders_above(reasons)):
            return Referral()
        proposal = writes.propose(passed, _summary(request), reasons)
        approval = approvals.ask(request.asker, proposal)
    except HitchError as error:
        return Referral(hint=f"What was withheld is not kept. {error.message} {error.hint}")
    hint = f"What has an approvalId is the owner's to decide. {approval.hint}"
    return Referral(approval, paths, None if request.identity.is_owner else hint)


def _summary(request: Request) -> str:
    return shlex.join(request.argv)[:200]


def _without_empty_folders(passed: list[Change], withheld: dict[str, Reason]) -> list[Change]:
    """Leave out a new folder that was made only to hold what is withheld."""
    needless = set(folders_above(withheld))
    needless -= set(folders_above(str(c.path) for c in passed if str(c.path) not in needless))
    return [change for change in passed if str(change.path) not in needless]
