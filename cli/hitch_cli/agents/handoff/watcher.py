"""Waits for new plans, and runs each one once."""

import time
from collections.abc import Iterator
from dataclasses import dataclass, field

from hitch.common.errors import Code, HitchError
from hitch.toolsets.handoff.folder import HandoffPlan
from hitch_cli.agents.handoff.options import HandoffOptions
from hitch_cli.agents.handoff.project import HandoffProject, StartedPlans
from hitch_cli.agents.handoff.run import HandoffRun, implement_once
from hitch_cli.common.terminal import note

# Errors about one plan, which the next may not have.
_PLAN_ERRORS = (Code.TOO_LARGE, Code.INVALID_TASK, Code.HANDOFF_FAILED, Code.FILE_NOT_FOUND)


@dataclass
class PlanWatcher:
    project: HandoffProject
    options: HandoffOptions
    seen: StartedPlans
    poll_seconds: float
    debounce_seconds: float
    # Until a restart, the owner is not asked about these again.
    _offered: set[HandoffPlan] = field(default_factory=set)
    _last_error: str = ""

    def runs(self) -> Iterator[HandoffRun]:
        """Yields each run, until the owner interrupts."""
        note(f"Watching {self.project.location} for plans. Ctrl+C ends it.")
        while True:
            try:
                if run := self.run_next():
                    yield run
            except HitchError as error:
                if error.code not in _PLAN_ERRORS:
                    raise
                if error.message != self._last_error:
                    note(f"{error.message} {error.hint}")
                self._last_error = error.message
            time.sleep(self.poll_seconds)

    def run_next(self) -> HandoffRun | None:
        """Runs the next new plan, if there is one, and returns the run, even if it was declined."""
        while plan := self.new_plan():
            with self.project.try_lock() as lock:
                # Whoever had the lock until now may have run this very plan.
                if lock is not None and plan not in self.seen:
                    return self._run(plan, lock)
            time.sleep(self.poll_seconds)
        return None

    def new_plan(self) -> HandoffPlan | None:
        """Returns a new plan, once its file has stopped changing."""
        plan, before = self.project.plan(), None
        while plan and plan not in self._offered and plan not in self.seen:
            if plan == before:
                return plan
            time.sleep(self.debounce_seconds)
            plan, before = self.project.plan(), plan
        return None

    def _run(self, plan: HandoffPlan, lock: int) -> HandoffRun:
        self._offered.add(plan)
        self._last_error = ""
        run = HandoffRun(self.project.reopen(), self.options, plan, lock)
        if run.confirm(plan):
            # Recorded first: after a crash, not running a plan is better than running it twice.
            self.seen.add(plan)
            run.execute(implement_once)
        return run
