"""MERGED: write one docstring for this file.

What a model is told of a run: only what hitch saw for itself.

No program's output is in it, nor the owner's command. Either can hold any secret of the host, in
any encoding, and no filter would find them all.

One run: a plan, or a loop's series of them, and what is left behind for the model and owner.
"""

import json
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from hitch.audit.records import AuditDecision, AuditKind, fingerprint
from hitch.common.errors import HitchError
from hitch.sandbox.jobs.agent_report import AgentReport
from hitch.toolsets.handoff.folder import (
    HandoffFile,
    HandoffPlan,
    HandoffRunState,
    HandoffStopReason,
)
from hitch.toolsets.handoff.project_diff import ProjectDiff, diff_project
from hitch_cli.agents import runner
from hitch_cli.agents.consult.tasks import send
from hitch_cli.agents.handoff import options
from hitch_cli.agents.handoff.options import HandoffOptions, HandoffRole, IterationFile
from hitch_cli.agents.handoff.project import HandoffProject, StartedPlans
from hitch_cli.agents.programs import AgentCommand
from hitch_cli.agents.runner import AgentExit
from hitch_cli.common.terminal import note
from hitch_cli.deploy import audit_spool

MAX_NAMED = 200
MAX_DIFF_BYTES = 4 << 20

REASONS = {
    HandoffStopReason.FINISHED: "The agent finished.",
    HandoffStopReason.PASSED: "The reviewer passed it.",
    HandoffStopReason.MAX_ITERS: "The last iteration that was allowed did not pass.",
    HandoffStopReason.NO_VERDICT: "The reviewer gave no verdict of its own.",
    HandoffStopReason.NO_NEW_PLAN: "The reviewer failed it, and wrote no new plan.",
    HandoffStopReason.SAME_DIFF: "The diff is the same as after an earlier iteration.",
    HandoffStopReason.NO_FILES_CHANGED: "The agent changed no file.",
    HandoffStopReason.AGENT_FAILED: "The agent failed.",
    HandoffStopReason.TESTS_FAILED: "The tests failed.",
    HandoffStopReason.REVIEWER_FAILED: "The reviewer itself failed.",
    HandoffStopReason.DECLINED: "The owner declined the plan.",
    HandoffStopReason.INTERRUPTED: "The owner interrupted it.",
    HandoffStopReason.ERROR: "hitch could not go on. The owner's terminal says why.",
}


def _describe_exit(ended: AgentExit) -> str:
    return "ran out of time" if ended.timed_out else f"exited with {ended.exit_code}"


def _render_status(
    state: HandoffRunState,
    steps: Mapping[HandoffRole, AgentExit],
    found: ProjectDiff | None,
    changed: Sequence[str],
) -> bytes:
    lines = [
        f"# Handoff: {state.state}",
        "",
        f"- Plan: sha256 {state.plan_hashes[0]}",
        f"- Agent: {state.agent}, iteration {state.iteration}",
        *(f"- The {role} {_describe_exit(ended)}." for role, ended in steps.items()),
    ]
    if state.stop_reason:
        lines.append(f"- Stopped ({state.stop_reason}): {REASONS[state.stop_reason]}")
    if steps or state.stop_reason:
        lines += _describe_changes(found, changed)
    lines += ["", "What the programs printed is kept for the owner alone.", ""]
    return "\n".join(lines).encode(errors="replace")


def _render_patch(found: ProjectDiff | None) -> bytes:
    """Whole files only, so that it still applies."""
    kept = bytearray()
    for section in found.files.values() if found else ():
        if len(kept) + len(section) <= MAX_DIFF_BYTES:
            kept += section
    return bytes(kept)


def _report_step(
    site: HandoffProject, state: HandoffRunState, role: HandoffRole, ended: AgentExit, changed: int
) -> None:
    """For the execution tools, if a bridge is up."""
    if not site.instance.token():
        return
    account = AgentReport(
        workspace=site.workspace.id,
        project=str(site.project),
        agent=state.agent,
        task_id=f"handoff-{state.plan_hashes[0][:12]}",
        iteration=state.iteration,
        changed_files=changed,
        tests=f"The owner's tests {_describe_exit(ended)}." if role is HandoffRole.TESTS else None,
        exit_status="ok" if ended.ok else "failed",
        exit_code=ended.exit_code,
        notes=f"The {role} {_describe_exit(ended)}. See read_handoff.",
        command=f"handoff {role}",
    )
    with suppress(HitchError, OSError):
        send.submit_report(site.instance, account)


def _describe_changes(found: ProjectDiff | None, changed: Sequence[str]) -> Iterator[str]:
    if found is None:
        yield "- There is no diff: this is no git repository, or git could not make one."
        return
    yield f"- The diff is from {found.base[:12]}, with what was uncommitted before the run."
    if found.withheld:
        yield f"- Policy withholds {found.withheld} changed file(s), names and content."
    if len(found.patch) > MAX_DIFF_BYTES:
        yield "- Some files are left out of the diff for size. git_diff has them."
    yield f"- Files that this run changed: {len(changed)}"
    yield from (f"  - {json.dumps(path, ensure_ascii=False)}" for path in changed[:MAX_NAMED])


# For a process tree to end, and for git.
GRACE_SECONDS = 120
SHOWN_LINES = 20
REVIEWER_LOG = "reviewer.log"

_LOGS = {
    HandoffRole.AGENT: IterationFile.LOG,
    HandoffRole.TESTS: IterationFile.TESTS,
    HandoffRole.REVIEWER: REVIEWER_LOG,
}


class HandoffRun:
    """`lock` is the workspace's. A dry run needs none."""

    def __init__(
        self,
        site: HandoffProject,
        orders: HandoffOptions,
        plan: HandoffPlan,
        lock: int | None = None,
    ) -> None:
        self.site, self.orders, self.plan = site, orders, plan
        self.home = site.next_run()
        self.state = HandoffRunState(
            run_id=self.home.name,
            agent=orders.agent,
            plan_hashes=(plan.sha256,),
            started_at=int(time.time()),
        )
        self.steps: dict[HandoffRole, AgentExit] = {}
        # Before the run, and then after each of the agent's turns.
        self.diffs: list[ProjectDiff] = []
        self._is_diff_whole = True
        self._seconds = min(orders.seconds, site.workspace.policy.dispatch.minutes * 60)
        self._locks = () if lock is None else (lock,)
        self._launches: dict[HandoffRole, AgentCommand] = {}

    @property
    def folder(self) -> Path:
        return self.home / str(self.state.iteration)

    @property
    def changed(self) -> list[str]:
        return self.diffs[-1].beyond(self.diffs[0]) if self.diffs else []

    def show(self, plan: HandoffPlan, iteration: int = 1) -> dict[HandoffRole, AgentCommand]:
        self.site.require_allowed()
        launches = self.orders.launches(plan, self.site.location, self.home / str(iteration))
        options.show_plan(plan, launches, self._seconds)
        return launches

    def is_agreed(self, plan: HandoffPlan, iteration: int = 1) -> bool:
        """From here on, the plan is the one in memory, whatever becomes of its file."""
        launches = self.show(plan, iteration)
        for role, launch in launches.items():
            # The agent may yet write a script that is named by its path.
            if role is HandoffRole.AGENT or "/" not in launch.argv[0]:
                runner.find_program(launch)
        if not options.ask_to_run(self.orders):
            return False
        self.plan, self._launches, self.steps = plan, launches, {}
        hashes = tuple(dict.fromkeys((*self.state.plan_hashes, plan.sha256)))
        self._update(iteration=iteration, plan_hashes=hashes)
        return True

    def carry_out(self, course: Callable[["HandoffRun"], HandoffStopReason]) -> None:
        """However it ends, the state says so."""
        stop = HandoffStopReason.ERROR
        try:
            self._look()
            stop = course(self)
        except KeyboardInterrupt:
            stop = HandoffStopReason.INTERRUPTED
            with suppress(HitchError):
                self._look()
            raise
        finally:
            self._end(stop)

    def implement(self) -> AgentExit:
        StartedPlans.at(self.site).add(self.plan)
        self.folder.mkdir(parents=True)
        self.site.forget_old_runs()
        for file in IterationFile:
            (self.folder / file).touch(0o600)
        self.lay_out_plan()
        return self.step(HandoffRole.AGENT)

    def lay_out_plan(self) -> None:
        (self.folder / IterationFile.PLAN).write_bytes(self.plan.text.encode())

    def step(self, role: HandoffRole) -> AgentExit:
        log = self.folder / _LOGS[role]
        self._update(due_at=int(time.time() + self._seconds) + GRACE_SECONDS)
        # The state first, so that nobody takes the files that follow for an earlier run's.
        files = self._state_file() | self._findings() | self._log(f"{role}_started")
        self.site.publish(files, f"Handoff: the {role} started")
        note(f"Running the {role}. Its output goes to {log}")
        argv = self._launches[role].argv
        # An argument may be the plan itself.
        self._audit({"role": role, "program": argv[0], "arguments": fingerprint(argv[1:])})
        ended = runner.run_agent(self._launches[role], self._seconds, log, locks=self._locks)
        self.steps[role] = ended
        note(*(f"| {line}" for line in ended.tail.splitlines()[-SHOWN_LINES:]))
        note(f"The {role} {_describe_exit(ended)}.")
        files = self._log(f"{role}_ended", exitCode=ended.exit_code, timedOut=ended.timed_out)
        self.site.publish(files, f"Handoff: the {role} ended")
        if role is HandoffRole.AGENT:
            self._update(exit_code=ended.exit_code, timed_out=ended.timed_out)
            self._look()
        if role is not HandoffRole.REVIEWER:
            changed = len(self.changed) if role is HandoffRole.AGENT else 0
            _report_step(self.site, self.state, role, ended, changed)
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
        if found := diff_project(site.workspace, site.project, base):
            self.diffs = [*(self.diffs or self._before(found)), found]
        self._is_diff_whole = True

    def _before(self, first: ProjectDiff) -> list[ProjectDiff]:
        """If the agent has made the repository, everything in it is new."""
        return [ProjectDiff(first.base, {}, 0)] if self.steps else []

    def _end(self, stop: HandoffStopReason) -> None:
        state = "completed" if stop.is_success else "failed"
        self._update(state=state, stop_reason=stop, ended_at=int(time.time()), due_at=None)
        try:
            self._audit(
                {"stopReason": stop, "changed": self.changed},
                decision=AuditDecision.ALLOWED if stop.is_success else AuditDecision.FAILED,
                duration_ms=round((time.time() - self.state.started_at) * 1000),
            )
            files = self._findings() | self._log("ended", stopReason=stop) | self._state_file()
            self.site.publish(files, f"Handoff: {state}")
        except BaseException:
            self.site.publish(self._state_file(), f"Handoff: {state}")
            raise

    def _findings(self) -> dict[HandoffFile, bytes]:
        """Returns the diff and the status for the model, and saves the reviewer's copies."""
        found = self.diffs[-1] if self.diffs and self._is_diff_whole else None
        status = _render_status(self.state, self.steps, found, self.changed)
        if self.folder.exists():
            (self.folder / IterationFile.DIFF).write_bytes(found.patch if found else b"")
            (self.folder / IterationFile.STATUS).write_bytes(status)
        return {HandoffFile.DIFF: _render_patch(found), HandoffFile.STATUS: status}

    def _state_file(self) -> dict[HandoffFile, bytes]:
        return {HandoffFile.STATE: self.state.model_dump_json(indent=2).encode() + b"\n"}

    def _log(self, event: str, **facts: object) -> dict[HandoffFile, bytes]:
        run = {"runId": self.state.run_id, "iteration": self.state.iteration}
        head = {"version": 1, "at": int(time.time()), "event": event}
        line = json.dumps(head | run | {"planSha256": self.plan.sha256} | facts)
        return {HandoffFile.LOG: self.site.log_with(line)}

    def _audit(self, details: dict[str, Any], **facts: Any) -> None:
        run = {"runId": self.state.run_id, "agent": self.state.agent}
        details = run | {"plan": fingerprint(self.plan.text)} | details
        site = self.site
        audit_spool.record(
            site.instance, AuditKind.HANDOFF, workspace=site.workspace, details=details, **facts
        )

    def _update(self, **fields: object) -> None:
        self.state = self.state.model_copy(update=fields)


def implement_once(run: HandoffRun) -> HandoffStopReason:
    return HandoffStopReason.FINISHED if run.implement().ok else HandoffStopReason.AGENT_FAILED
