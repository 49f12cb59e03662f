"""Waiting for plans, and running each text once."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from hitch.common.errors import Code, HitchError
from hitch.toolsets.handoff.folder import HandoffPlan
from hitch_cli.agents.handoff.options import HandoffOptions
from hitch_cli.agents.handoff.project import HandoffProject, StartedPlans
from hitch_cli.agents.handoff.run import HandoffRun, implement_once
from hitch_cli.common.terminal import note

# Faults of one plan, which the next may not have.
_PLAN_ERRORS = (Code.TOO_LARGE, Code.INVALID_TASK, Code.HANDOFF_FAILED, Code.FILE_NOT_FOUND)


@dataclass
class PlanWatcher:
    site: HandoffProject
    orders: HandoffOptions
    seen: StartedPlans
    poll_seconds: float
    debounce_seconds: float
    # Until a restart, the owner is not asked about these again.
    _passed_over: set[HandoffPlan] = field(default_factory=set)
    _complaint: str = ""

    def runs(self, sleep: Callable[[float], None] = time.sleep) -> Iterator[HandoffRun]:
        note(f"Watching {self.site.location} for plans. Ctrl+C ends it.")
        while True:
            try:
                if run := self.look(sleep):
                    yield run
            except HitchError as error:
                if error.code not in _PLAN_ERRORS:
                    raise
                if error.message != self._complaint:
                    note(f"{error.message} {error.hint}")
                self._complaint = error.message
            sleep(self.poll_seconds)

    def look(self, sleep: Callable[[float], None] = time.sleep) -> HandoffRun | None:
        """The run that has been carried out or declined, if there was a new plan."""
        while plan := self.waiting(sleep):
            with self.site.turn() as lock:
                # Whoever had the lock until now may have run this very plan.
                if lock is not None and plan not in self.seen:
                    return self._run(plan, lock)
            sleep(self.poll_seconds)
        return None

    def waiting(self, sleep: Callable[[float], None] = time.sleep) -> HandoffPlan | None:
        """A new plan, once its file has stopped changing."""
        plan, before = self.site.plan(), None
        while plan and plan not in self._passed_over and plan not in self.seen:
            if plan == before:
                return plan
            sleep(self.debounce_seconds)
            plan, before = self.site.plan(), plan
        return None

    def _run(self, plan: HandoffPlan, lock: int) -> HandoffRun:
        self._passed_over.add(plan)
        self._complaint = ""
        run = HandoffRun(self.site.anew(), self.orders, plan, lock)
        if run.is_agreed(plan):
            # Before it starts: after a crash, a plan is rather not run than run twice.
            self.seen.add(plan)
            run.carry_out(implement_once)
        return run
