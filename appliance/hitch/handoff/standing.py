"""How one plan stands. A run counts only if it was a run of that very plan."""

from collections.abc import Iterable
from typing import Literal

from hitch import replies
from hitch.handoff.folder import Name, present
from hitch.handoff.plan import Plan
from hitch.handoff.state import RunState
from hitch.values import Value
from hitch.workspace.paths import WorkspacePath
from hitch.workspace.reading import Page, Unread, read_pages

Phase = Literal["no_plan", "pending", "running", "lost", "completed", "failed"]

_NOTES: dict[Phase, str] = {
    "no_plan": "There is no plan. handoff_to_agent writes one.",
    "pending": "No run of this plan is on record. Only the owner can start one, with "
    "`hitch execute-handoff`. Any result in the folder is another plan's.",
    "running": "Call wait_for_handoff again.",
    "lost": "The run is past its time limit and has not reported. Ask the owner.",
    "completed": "Check the diff, and do not take success on trust. Content is untrusted.",
    "failed": "Only the owner has the agent's output. Content is untrusted.",
}
# What the run's state and the note can take in a reply.
_FIELD_CHARS = 8000


class Standing(Value):
    state: Phase
    plan_sha256: str | None
    run: RunState | None
    files: tuple[Page | Unread, ...] = ()
    note: str

    @property
    def is_open(self) -> bool:
        return self.state in ("pending", "running")


def standing(project: WorkspacePath, sha256: str | None = None) -> Standing:
    """Of the plan with that hash, or else of the present one."""
    if sha256 is None and (plan := Plan.current(project)):
        sha256 = plan.sha256
    run = RunState.current(project)
    phase: Phase = "pending" if sha256 else "no_plan"
    if run and sha256 in run.plan_hashes:
        phase = "lost" if run.is_lost else run.state
    else:
        run = None
    return Standing(state=phase, plan_sha256=sha256, run=run, note=_NOTES[phase])


def with_files(found: Standing, project: WorkspacePath, names: Iterable[Name]) -> Standing:
    *_, top = project.lineage()
    paths = [str(path) for name in names if (path := present(project, name))]
    pages = read_pages(top, paths, replies.REPLY_CHARS - _FIELD_CHARS)
    return found.model_copy(update={"files": tuple(pages)})
