"""Implement, test, review, and again with the reviewer's plan, until there is a reason to stop."""

from dataclasses import dataclass
from pathlib import Path, PurePath

from hitch.handoff.plan import Plan
from hitch.handoff.state import Stop
from hitch_cli.agents.running import MAX_LOG_BYTES
from hitch_cli.handoff.orders import File, Role
from hitch_cli.handoff.run import REVIEWER_LOG, Run
from hitch_cli.handoff.verdict import Verdict, verdict
from hitch_cli.terminal import note


@dataclass(frozen=True)
class Loop:
    max_iterations: int
    stops_unchanged: bool
    stops_repeated: bool

    def __call__(self, run: Run) -> Stop:
        while True:
            outcome = self._implement(run) or _test(run) or _review(run)
            if isinstance(outcome, Stop):
                return outcome
            if run.state.iteration == self.max_iterations:
                return Stop.MAX_ITERS
            if outcome.sha256 == run.plan.sha256:
                return Stop.NO_NEW_PLAN
            note("The reviewer failed it, and wrote this plan:")
            run.pause()
            if not run.is_agreed(outcome, run.state.iteration + 1):
                return Stop.DECLINED

    def _implement(self, run: Run) -> Stop | None:
        if not run.implement().ok:
            return Stop.AGENT_FAILED
        if self.stops_repeated and run.diffs[-1].files in [each.files for each in run.diffs[1:-1]]:
            return Stop.SAME_DIFF
        if self.stops_unchanged and run.diffs[-1].files == run.diffs[-2].files:
            return Stop.NO_FILES_CHANGED
        return None


def _test(run: Run) -> Stop | None:
    """Tests that end in failure are the reviewer's matter."""
    is_stuck = Role.TESTS in run.orders.templates and run.step(Role.TESTS).timed_out
    return Stop.TESTS_FAILED if is_stuck else None


def _review(run: Run) -> Stop | Plan:
    """After a FAIL, the plan as it is then."""
    # The agent knows the folder. What it left there must not pass for the reviewer's.
    run.lay_out_plan()
    for name in (File.REVIEW, REVIEWER_LOG):
        (run.folder / name).write_bytes(b"")
    shared = run.site.plan()
    reviewed = [
        *(plan.text for plan in (run.plan, shared) if plan),
        *(each.patch.decode(errors="replace") for each in run.diffs[-1:]),
        *(PurePath(path).name for each in run.diffs[-1:] for path in each.files),
        *(_text(run.folder / file) for file in (File.LOG, File.TESTS)),
    ]
    if not (ended := run.step(Role.REVIEWER)).ok:
        return Stop.REVIEWER_FAILED
    said = (_text(run.folder / REVIEWER_LOG), ended.tail, _text(run.folder / File.REVIEW))
    match verdict("\n".join(said), reviewed):
        case Verdict.PASS:
            tests = run.steps.get(Role.TESTS)
            return Stop.TESTS_FAILED if tests and not tests.ok else Stop.PASSED
        case Verdict.FAIL:
            return _rewritten(run, shared)
        case Verdict.QUOTED:
            note("That PASS also stands in the plan, the diff or a log, so it may be a quotation.")
    return Stop.NO_VERDICT


def _rewritten(run: Run, shared: Plan | None) -> Plan:
    """A private plan stays private, since a reviewer may paste raw output into it."""
    with (run.folder / File.PLAN).open("rb") as stream:
        private = Plan.read(stream)
    if private and private != run.plan:
        return private
    now = run.site.plan()
    return now if now and now != shared else run.plan


def _text(file: Path) -> str:
    with file.open("rb") as stream:
        return stream.read(MAX_LOG_BYTES).decode(errors="replace")
