"""Repeats implement, test and review, with the reviewer's new plan, until it has to stop."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path, PurePath

from hitch.toolsets.handoff.folder import HandoffPlan, HandoffStopReason
from hitch_cli.agents.handoff.options import HandoffRole, IterationFile
from hitch_cli.agents.handoff.run import REVIEWER_LOG, HandoffRun
from hitch_cli.agents.runner import MAX_LOG_BYTES
from hitch_cli.common.terminal import note

_MARKER = r"((?:HITCH|CODEXPRO)_REVIEW=(?:PASS|FAIL))"
_VERDICT_LINE = re.compile(rf"[\s*`]*{_MARKER}[\s*`]*")
# Matches more, since a quotation may drop a diff's sign or a list's bullet.
_QUOTABLE = re.compile(rf"\W*{_MARKER}\W*")
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")


class ReviewVerdict(StrEnum):
    PASS = "PASS"
    FAIL = "FAIL"
    # A PASS that also appears in the material under review, so it may be a quotation.
    QUOTED = "QUOTED"


@dataclass(frozen=True)
class ReviewLoop:
    max_iterations: int
    stops_unchanged: bool
    stops_repeated: bool

    def __call__(self, run: HandoffRun) -> HandoffStopReason:
        while True:
            outcome = self._implement(run) or _run_tests(run) or _run_review(run)
            if isinstance(outcome, HandoffStopReason):
                return outcome
            if run.state.iteration == self.max_iterations:
                return HandoffStopReason.MAX_ITERS
            if outcome.sha256 == run.plan.sha256:
                return HandoffStopReason.NO_NEW_PLAN
            note("The reviewer failed it, and wrote this plan:")
            run.pause()
            if not run.confirm(outcome, run.state.iteration + 1):
                return HandoffStopReason.DECLINED

    def _implement(self, run: HandoffRun) -> HandoffStopReason | None:
        if not run.implement().ok:
            return HandoffStopReason.AGENT_FAILED
        if self.stops_repeated and run.diffs[-1].files in [each.files for each in run.diffs[1:-1]]:
            return HandoffStopReason.SAME_DIFF
        if self.stops_unchanged and run.diffs[-1].files == run.diffs[-2].files:
            return HandoffStopReason.NO_FILES_CHANGED
        return None


def _run_tests(run: HandoffRun) -> HandoffStopReason | None:
    """Runs the tests. Only a timeout stops the loop; failures are for the reviewer to judge."""
    is_stuck = HandoffRole.TESTS in run.options.templates and run.step(HandoffRole.TESTS).timed_out
    return HandoffStopReason.TESTS_FAILED if is_stuck else None


def _run_review(run: HandoffRun) -> HandoffStopReason | HandoffPlan:
    """Runs the reviewer. Returns why to stop, or after a FAIL the next plan."""
    # The agent can write to this folder. What it left must not pass for the reviewer's.
    run.write_plan()
    for name in (IterationFile.REVIEW, REVIEWER_LOG):
        (run.folder / name).write_bytes(b"")
    shared = run.project.plan()
    reviewed = [
        *(plan.text for plan in (run.plan, shared) if plan),
        *(each.patch.decode(errors="replace") for each in run.diffs[-1:]),
        *(PurePath(path).name for each in run.diffs[-1:] for path in each.files),
        *(_read_log(run.folder / file) for file in (IterationFile.LOG, IterationFile.TESTS)),
    ]
    if not (result := run.step(HandoffRole.REVIEWER)).ok:
        return HandoffStopReason.REVIEWER_FAILED
    log, review = _read_log(run.folder / REVIEWER_LOG), _read_log(run.folder / IterationFile.REVIEW)
    match parse_verdict("\n".join((log, result.tail, review)), reviewed):
        case ReviewVerdict.PASS:
            tests = run.steps.get(HandoffRole.TESTS)
            if tests and not tests.ok:
                return HandoffStopReason.TESTS_FAILED
            return HandoffStopReason.PASSED
        case ReviewVerdict.FAIL:
            return _revised_plan(run, shared)
        case ReviewVerdict.QUOTED:
            note("That PASS also stands in the plan, the diff or a log, so it may be a quotation.")
    return HandoffStopReason.NO_VERDICT


def _revised_plan(run: HandoffRun, shared: HandoffPlan | None) -> HandoffPlan:
    """Returns the plan that the reviewer rewrote, or else the current one.

    A private plan is not published, since a reviewer may paste raw output into it.
    """
    with (run.folder / IterationFile.PLAN).open("rb") as stream:
        private = HandoffPlan.read(stream)
    if private and private != run.plan:
        return private
    now = run.project.plan()
    return now if now and now != shared else run.plan


def parse_verdict(output: str, reviewed: Iterable[str]) -> ReviewVerdict | None:
    """Finds the verdict, which must be on a line of its own. Any FAIL outweighs a PASS."""
    found = _markers(_VERDICT_LINE, output)
    if any(marker.endswith(ReviewVerdict.FAIL) for marker in found):
        return ReviewVerdict.FAIL
    if found.difference(*(_markers(_QUOTABLE, text) for text in reviewed)):
        return ReviewVerdict.PASS
    return ReviewVerdict.QUOTED if found else None


def _markers(pattern: re.Pattern[str], text: str) -> set[str]:
    lines = _COLOUR.sub("", text).replace("\ufeff", "").splitlines()
    return {found[1] for line in lines if (found := pattern.fullmatch(line))}


def _read_log(file: Path) -> str:
    with file.open("rb") as stream:
        return stream.read(MAX_LOG_BYTES).decode(errors="replace")
