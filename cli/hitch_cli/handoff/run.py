"""One run: a plan, or a loop's series of them, and what is left behind for the model and owner."""

import json
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from hitch.audit.entries import Decision, Kind
from hitch.audit.redaction import fingerprint
from hitch.errors import HitchError
from hitch.handoff.changes import Changes, changes
from hitch.handoff.folder import Name
from hitch.handoff.plan import Plan
from hitch.handoff.state import RunState, Stop
from hitch_cli.agents import running
from hitch_cli.agents.argv import Launch
from hitch_cli.agents.running import Ended
from hitch_cli.audit import spool
from hitch_cli.handoff import account, consent
from hitch_cli.handoff.orders import File, Orders, Role
from hitch_cli.handoff.seen import Seen
from hitch_cli.handoff.site import Site
from hitch_cli.terminal import note

# For a process tree to end, and for git.
GRACE_SECONDS = 120
SHOWN_LINES = 20
REVIEWER_LOG = "reviewer.log"

_LOGS = {Role.AGENT: File.LOG, Role.TESTS: File.TESTS, Role.REVIEWER: REVIEWER_LOG}


class Run:
    """`lock` is the workspace's. A dry run needs none."""

    def __init__(self, site: Site, orders: Orders, plan: Plan, lock: int | None = None) -> None:
        self.site, self.orders, self.plan = site, orders, plan
        self.home = site.next_run()
        self.state = RunState(
            run_id=self.home.name,
            agent=orders.agent,
            plan_hashes=(plan.sha256,),
            started_at=int(time.time()),
        )
        self.steps: dict[Role, Ended] = {}
        # Before the run, and then after each of the agent's turns.
        self.diffs: list[Changes] = []
        self._is_diff_whole = True
        self._seconds = min(orders.seconds, site.workspace.policy.dispatch.minutes * 60)
        self._locks = () if lock is None else (lock,)
        self._launches: dict[Role, Launch] = {}

    @property
    def folder(self) -> Path:
        return self.home / str(self.state.iteration)

    @property
    def changed(self) -> list[str]:
        return self.diffs[-1].beyond(self.diffs[0]) if self.diffs else []

    def show(self, plan: Plan, iteration: int = 1) -> dict[Role, Launch]:
        self.site.require_allowed()
        launches = self.orders.launches(plan, self.site.location, self.home / str(iteration))
        consent.show(plan, launches, self._seconds)
        return launches

    def is_agreed(self, plan: Plan, iteration: int = 1) -> bool:
        """From here on, the plan is the one in memory, whatever becomes of its file."""
        launches = self.show(plan, iteration)
        for role, launch in launches.items():
            # The agent may yet write a script that is named by its path.
            if role is Role.AGENT or "/" not in launch.argv[0]:
                running.program(launch)
        if not consent.agrees(self.orders):
            return False
        self.plan, self._launches, self.steps = plan, launches, {}
        hashes = tuple(dict.fromkeys((*self.state.plan_hashes, plan.sha256)))
        self._update(iteration=iteration, plan_hashes=hashes)
        return True

    def carry_out(self, course: Callable[["Run"], Stop]) -> None:
        """However it ends, the state says so."""
        stop = Stop.ERROR
        try:
            self._look()
            stop = course(self)
        except KeyboardInterrupt:
            stop = Stop.INTERRUPTED
            with suppress(HitchError):
                self._look()
            raise
        finally:
            self._end(stop)

    def implement(self) -> Ended:
        Seen.at(self.site).add(self.plan)
        self.folder.mkdir(parents=True)
        self.site.forget_old_runs()
        for file in File:
            (self.folder / file).touch(0o600)
        self.lay_out_plan()
        return self.step(Role.AGENT)

    def lay_out_plan(self) -> None:
        (self.folder / File.PLAN).write_bytes(self.plan.text.encode())

    def step(self, role: Role) -> Ended:
        log = self.folder / _LOGS[role]
        self._update(due_at=int(time.time() + self._seconds) + GRACE_SECONDS)
        # The state first, so that nobody takes the files that follow for an earlier run's.
        files = self._state_file() | self._findings() | self._log(f"{role}_started")
        self.site.publish(files, f"Handoff: the {role} started")
        note(f"Running the {role}. Its output goes to {log}")
        argv = self._launches[role].argv
        # An argument may be the plan itself.
        self._audit({"role": role, "program": argv[0], "arguments": fingerprint(argv[1:])})
        ended = running.run(self._launches[role], self._seconds, log, locks=self._locks)
        self.steps[role] = ended
        note(*(f"| {line}" for line in ended.tail.splitlines()[-SHOWN_LINES:]))
        note(f"The {role} {account.ending(ended)}.")
        files = self._log(f"{role}_ended", exitCode=ended.exit_code, timedOut=ended.timed_out)
        self.site.publish(files, f"Handoff: the {role} ended")
        if role is Role.AGENT:
            self._update(exit_code=ended.exit_code, timed_out=ended.timed_out)
            self._look()
        if role is not Role.REVIEWER:
            changed = len(self.changed) if role is Role.AGENT else 0
            account.record(self.site, self.state, role, ended, changed)
        return ended

    def pause(self) -> None:
        """The owner may take any time to answer."""
        self._update(due_at=None)
        self.site.publish(self._state_file(), "Handoff: waiting for the owner")

    def _look(self) -> None:
        # From where the run began, so that what the agent has committed shows too.
        base = self.diffs[0].base if self.diffs else None
        self._is_diff_whole = False
        # Under today's rules: more may have become hidden while the agent ran.
        site = self.site.anew()
        if found := changes(site.workspace, site.project, base):
            self.diffs = [*(self.diffs or self._before(found)), found]
        self._is_diff_whole = True

    def _before(self, first: Changes) -> list[Changes]:
        """If the agent has made the repository, everything in it is new."""
        return [Changes(first.base, {}, 0)] if self.steps else []

    def _end(self, stop: Stop) -> None:
        state = "completed" if stop.is_success else "failed"
        self._update(state=state, stop_reason=stop, ended_at=int(time.time()), due_at=None)
        try:
            self._audit(
                {"stopReason": stop, "changed": self.changed},
                decision=Decision.ALLOWED if stop.is_success else Decision.FAILED,
                duration_ms=round((time.time() - self.state.started_at) * 1000),
            )
            files = self._findings() | self._log("ended", stopReason=stop) | self._state_file()
            self.site.publish(files, f"Handoff: {state}")
        except BaseException:
            self.site.publish(self._state_file(), f"Handoff: {state}")
            raise

    def _findings(self) -> dict[Name, bytes]:
        """Returns the diff and the status for the model, and saves the reviewer's copies."""
        found = self.diffs[-1] if self.diffs and self._is_diff_whole else None
        status = account.status(self.state, self.steps, found, self.changed)
        if self.folder.exists():
            (self.folder / File.DIFF).write_bytes(found.patch if found else b"")
            (self.folder / File.STATUS).write_bytes(status)
        return {Name.DIFF: account.patch(found), Name.STATUS: status}

    def _state_file(self) -> dict[Name, bytes]:
        return {Name.STATE: self.state.model_dump_json(indent=2).encode() + b"\n"}

    def _log(self, event: str, **facts: object) -> dict[Name, bytes]:
        run = {"runId": self.state.run_id, "iteration": self.state.iteration}
        head = {"version": 1, "at": int(time.time()), "event": event}
        line = json.dumps(head | run | {"planSha256": self.plan.sha256} | facts)
        return {Name.LOG: self.site.log_with(line)}

    def _audit(self, details: dict[str, Any], **facts: Any) -> None:
        run = {"runId": self.state.run_id, "agent": self.state.agent}
        details = run | {"plan": fingerprint(self.plan.text)} | details
        site = self.site
        spool.record(
            site.instance, Kind.HANDOFF, workspace=site.workspace, details=details, **facts
        )

    def _update(self, **fields: object) -> None:
        self.state = self.state.model_copy(update=fields)


def once(run: Run) -> Stop:
    return Stop.FINISHED if run.implement().ok else Stop.AGENT_FAILED
