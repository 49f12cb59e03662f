"""Taking a command's effects through the gate."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from hitch.errors import Code, HitchError
from hitch.sandbox.effects import Effect
from hitch.sandbox.sorting import Reason, sort
from hitch.sandbox.views.mask import folders_above
from hitch.workspace.changes.changeset import Change
from hitch.workspace.changes.gate import Gate
from hitch.workspace.changes.journal import Record
from hitch.workspace.changes.review import review
from hitch.workspace.registry import Workspace
from hitch.workspace.survey import Survey


@dataclass(frozen=True)
class Landing:
    record: Record | None = None
    withheld: dict[str, Reason] = field(default_factory=dict)
    output: Sequence[Effect] = ()


def land(
    gate: Gate,
    workspace: Workspace,
    survey: Survey,
    untrusted: Sequence[Effect],
    summary: str,
    withhold: Reason | None,
) -> Landing:
    """Apply what may be applied, as one changeset. With `withhold`, only name it."""
    if not untrusted:
        return Landing()
    with gate.exclusive():
        effects = sort(workspace, survey, untrusted)
        verdict = review(workspace, effects.changes)
        withheld = effects.withheld | {
            str(refusal.change.path): Reason.of(refusal.error) for refusal in verdict.refused
        }
        passed = _without_empty_folders(verdict.passed, withheld)
        record = None
        try:
            if passed and not withhold:
                record = gate.apply(workspace, passed, summary)
        except HitchError as error:
            if error.code not in (Code.TOO_LARGE, Code.CONFLICT):
                raise
            withhold = Reason.of(error)
    if withhold:
        withheld |= {str(change.path): withhold for change in passed}
    implied = set(folders_above(withheld))
    withheld = {path: reason for path, reason in withheld.items() if path not in implied}
    return Landing(record, withheld, effects.output)


def _without_empty_folders(passed: list[Change], withheld: dict[str, Reason]) -> list[Change]:
    """Leave out a new folder that was made only to hold what is withheld."""
    needless = set(folders_above(withheld))
    needless -= set(folders_above(str(c.path) for c in passed if str(c.path) not in needless))
    return [change for change in passed if str(change.path) not in needless]
