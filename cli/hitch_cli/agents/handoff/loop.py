"""MERGED: write one docstring for this file.

A reviewer's verdict, told apart from one that it only quotes.

Implement, test, review, and again with the reviewer's plan, until there is a reason to stop.
"""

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
# Wider: quoting may drop a diff's sign, or a list's.
_QUOTABLE = re.compile(rf"\W*{_MARKER}\W*")
_COLOUR = re.compile(r"\x1b\[[0-9;]*m")


class ReviewVerdict(StrEnum):
    PASS = "PASS"
    FAIL = "FAIL"
    # A pass, in words that stand in what was under review.
    QUOTED = "QUOTED"


def parse_verdict(output: str, reviewed: Iterable[str]) -> ReviewVerdict | None:
    """It is a line of its own, and any FAIL outweighs a PASS."""
    said = _markers(_VERDICT_LINE, output)
    if any(marker.endswith(ReviewVerdict.FAIL) for marker in said):
        return ReviewVerdict.FAIL
    if said.difference(*(_markers(_QUOTABLE, text) for text in reviewed)):
        return ReviewVerdict.PASS
    return ReviewVerdict.QUOTED if said else None


def _markers(pattern: re.Pattern[str], text: str) -> set[str]:
    lines = _COLOUR.sub("", text).replace("\ufeff", "").splitlines()
    return {found[1] for line in lines if (found := pattern.fullmatch(line))}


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
            if not run.is_agreed(outcome, run.state.iteration + 1):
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
    """Tests that end in failure are the reviewer's matter."""
    is_stuck = HandoffRole.TESTS in run.orders.templates and run.step(HandoffRole.TESTS).timed_out
    return HandoffStopReason.TESTS_FAILED if is_stuck else None


def _run_review(run: HandoffRun) -> HandoffStopReason | HandoffPlan:
    """After a FAIL, the plan as it is then."""
    # The agent knows the folder. What it left there must not pass for the reviewer's.
    run.lay_out_plan()
    for name in (IterationFile.REVIEW, REVIEWER_LOG):
        (run.folder / name).write_bytes(b"")
    shared = run.site.plan()
    reviewed = [
        *(plan.text for plan in (run.plan, shared) if plan),
        *(each.patch.decode(errors="replace") for each in run.diffs[-1:]),
        *(PurePath(path).name for each in run.diffs[-1:] for path in each.files),
        *(_read_log(run.folder / file) for file in (IterationFile.LOG, IterationFile.TESTS)),
    ]
    if not (ended := run.step(HandoffRole.REVIEWER)).ok:
        return HandoffStopReason.REVIEWER_FAILED
    said = (
        _read_log(run.folder / REVIEWER_LOG),
        ended.tail,
        _read_log(run.folder / IterationFile.REVIEW),
    )
    match parse_verdict("\n".join(said), reviewed):
        case ReviewVerdict.PASS:
            tests = run.steps.get(HandoffRole.TESTS)
            return (
                HandoffStopReason.TESTS_FAILED
                if tests and not tests.ok
                else HandoffStopReason.PASSED
            )
        case ReviewVerdict.FAIL:
            return _revised_plan(run, shared)
        case ReviewVerdict.QUOTED:
            note("That PASS also stands in the plan, the diff or a log, so it may be a quotation.")
    return HandoffStopReason.NO_VERDICT


def _revised_plan(run: HandoffRun, shared: HandoffPlan | None) -> HandoffPlan:
    """A private plan stays private, since a reviewer may paste raw output into it."""
    with (run.folder / IterationFile.PLAN).open("rb") as stream:
        private = HandoffPlan.read(stream)
    if private and private != run.plan:
        return private
    now = run.site.plan()
    return now if now and now != shared else run.plan


def _read_log(file: Path) -> str:
    with file.open("rb") as stream:
        return stream.read(MAX_LOG_BYTES).decode(errors="replace")
