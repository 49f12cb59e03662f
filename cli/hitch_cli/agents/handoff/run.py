"""One handoff run: a plan, or a loop's series of plans, and the status files that it leaves.

A model is told only what hitch observed itself: no program's output, and not the owner's command.
Either can hold any secret of the host, in any encoding, and no filter would find them all.
"""

import json
import time
from collections.abc import Callable, Iterator, Sequence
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
from hitch_cli.agents import agent_reports, runner
from hitch_cli.agents.handoff.options import (
    HandoffOptions,
    HandoffRole,
    IterationFile,
    ask_to_run,
    show_plan,
)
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

# Extra time for a process tree to end, and for git.
GRACE_SECONDS = 120
SHOWN_LINES = 20
REVIEWER_LOG = "reviewer.log"

_LOGS = {
    HandoffRole.AGENT: IterationFile.LOG,
    HandoffRole.TESTS: IterationFile.TESTS,
    HandoffRole.REVIEWER: REVIEWER_LOG,
}


class HandoffRun:
    """One run. `lock` is the workspace's lock, which a dry run does not need."""

    def __init__(
        self,
        project: HandoffProject,
        options: HandoffOptions,
        plan: HandoffPlan,
        lock: int | None = None,
    ) -> None:
        self.project, self.options, self.plan = project, options, plan
        self.output_folder = project.next_run()
        self.state = HandoffRunState(
            run_id=self.output_folder.name,
            agent=options.agent,
            plan_hashes=(plan.sha256,),
            started_at=int(time.time()),
        )
        self.steps: dict[HandoffRole, AgentExit] = {}
        # Before the run, and then after each of the agent's turns.
        self.diffs: list[ProjectDiff] = []
        self._is_diff_whole = True
        self._seconds = min(options.seconds, project.workspace.policy.dispatch.minutes * 60)
        self._locks = () if lock is None else (lock,)
        self._commands: dict[HandoffRole, AgentCommand] = {}

    @property
    def folder(self) -> Path:
        return self.output_folder / str(self.state.iteration)

    @property
    def changed(self) -> list[str]:
        return self.diffs[-1].changed_since(self.diffs[0]) if self.diffs else []

    def show(self, plan: HandoffPlan, iteration: int = 1) -> dict[HandoffRole, AgentCommand]:
        self.project.require_allowed()
        commands = self.options.commands(
            plan, self.project.location, self.output_folder / str(iteration)
        )
        show_plan(plan, commands, self._seconds)
        return commands

    def confirm(self, plan: HandoffPlan, iteration: int = 1) -> bool:
        """Shows a plan and asks the owner. After a yes, changes to its file no longer matter."""
        commands = self.show(plan, iteration)
        for role, command in commands.items():
            # The agent may yet write a script that is named by its path.
            if role is HandoffRole.AGENT or "/" not in command.argv[0]:
                runner.find_program(command)
        if not ask_to_run(self.options):
            return False
        self.plan, self._commands, self.steps = plan, commands, {}
        hashes = tuple(dict.fromkeys((*self.state.plan_hashes, plan.sha256)))
        self._update(iteration=iteration, plan_hashes=hashes)
        return True

    def execute(self, strategy: Callable[["HandoffRun"], HandoffStopReason]) -> None:
        """Runs `strategy`, and records the stop reason however it ends."""
        stop = HandoffStopReason.ERROR
        try:
            self._take_diff()
            stop = strategy(self)
        except KeyboardInterrupt:
            stop = HandoffStopReason.INTERRUPTED
            with suppress(HitchError):
                self._take_diff()
            raise
        finally:
            self._end(stop)

    def implement(self) -> AgentExit:
        StartedPlans.at(self.project).add(self.plan)
        self.folder.mkdir(parents=True)
        self.project.forget_old_runs()
        for file in IterationFile:
            (self.folder / file).touch(0o600)
        self.write_plan()
        return self.step(HandoffRole.AGENT)

    def write_plan(self) -> None:
        (self.folder / IterationFile.PLAN).write_bytes(self.plan.text.encode())

    def step(self, role: HandoffRole) -> AgentExit:
        """Runs one role's command, and publishes the status before and after it."""
        log = self.folder / _LOGS[role]
        self._update(due_at=int(time.time() + self._seconds) + GRACE_SECONDS)
        # The state first, so that nobody takes the files that follow for an earlier run's.
        files = self._state_file() | self._diff_and_status() | self._log(f"{role}_started")
        self.project.publish(files, f"Handoff: the {role} started")
        note(f"Running the {role}. Its output goes to {log}")
        argv = self._commands[role].argv
        # Arguments are only fingerprinted, since one may be the plan itself.
        self._audit({"role": role, "program": argv[0], "arguments": fingerprint(argv[1:])})
        result = runner.run_agent(self._commands[role], self._seconds, log, locks=self._locks)
        self.steps[role] = result
        note(*(f"| {line}" for line in result.tail.splitlines()[-SHOWN_LINES:]))
        note(f"The {role} {_describe_exit(result)}.")
        files = self._log(f"{role}_ended", exitCode=result.exit_code, timedOut=result.timed_out)
        self.project.publish(files, f"Handoff: the {role} ended")
        if role is HandoffRole.AGENT:
            self._update(exit_code=result.exit_code, timed_out=result.timed_out)
            self._take_diff()
        if role is not HandoffRole.REVIEWER:
            self._report_step(role, result)
        return result

    def pause(self) -> None:
        """Clears the deadline, since the owner may take any time to answer."""
        self._update(due_at=None)
        self.project.publish(self._state_file(), "Handoff: waiting for the owner")

    def _take_diff(self) -> None:
        # Diffed from the run's first commit, so that what the agent has committed shows too.
        base = self.diffs[0].base if self.diffs else None
        self._is_diff_whole = False
        # Under the current policy, since more may have become hidden while the agent ran.
        project = self.project.reopen()
        if found := diff_project(project.workspace, project.project, base):
            if self.steps and not self.diffs:
                # The agent created the repository, so everything in it is new.
                self.diffs.append(ProjectDiff(found.base, {}, 0))
            self.diffs.append(found)
        self._is_diff_whole = True

    def _end(self, stop: HandoffStopReason) -> None:
        state = "completed" if stop.is_success else "failed"
        self._update(state=state, stop_reason=stop, ended_at=int(time.time()), due_at=None)
        try:
            self._audit(
                {"stopReason": stop, "changed": self.changed},
                decision=AuditDecision.ALLOWED if stop.is_success else AuditDecision.FAILED,
                duration_ms=round((time.time() - self.state.started_at) * 1000),
            )
            files = (
                self._diff_and_status() | self._log("ended", stopReason=stop) | self._state_file()
            )
            self.project.publish(files, f"Handoff: {state}")
        except BaseException:
            self.project.publish(self._state_file(), f"Handoff: {state}")
            raise

    def _diff_and_status(self) -> dict[HandoffFile, bytes]:
        """Returns the diff and the status for the model, and saves the reviewer's copies."""
        found = self.diffs[-1] if self.diffs and self._is_diff_whole else None
        status = self._render_status(found)
        if self.folder.exists():
            (self.folder / IterationFile.DIFF).write_bytes(found.patch if found else b"")
            (self.folder / IterationFile.STATUS).write_bytes(status)
        return {HandoffFile.DIFF: _render_patch(found), HandoffFile.STATUS: status}

    def _render_status(self, found: ProjectDiff | None) -> bytes:
        state = self.state
        lines = [
            f"# Handoff: {state.state}",
            "",
            f"- Plan: sha256 {state.plan_hashes[0]}",
            f"- Agent: {state.agent}, iteration {state.iteration}",
            *(f"- The {role} {_describe_exit(result)}." for role, result in self.steps.items()),
        ]
        if state.stop_reason:
            lines.append(f"- Stopped ({state.stop_reason}): {REASONS[state.stop_reason]}")
        if self.steps or state.stop_reason:
            lines += _describe_changes(found, self.changed)
        lines += ["", "What the programs printed is kept for the owner alone.", ""]
        return "\n".join(lines).encode(errors="replace")

    def _report_step(self, role: HandoffRole, result: AgentExit) -> None:
        """Stores a step in the bridge, if one is running, for ChatGPT's execution tools."""
        if not self.project.instance.token():
            return
        ending = _describe_exit(result)
        report = AgentReport(
            workspace=self.project.workspace.id,
            project=str(self.project.project),
            agent=self.state.agent,
            task_id=f"handoff-{self.state.plan_hashes[0][:12]}",
            iteration=self.state.iteration,
            changed_files=len(self.changed) if role is HandoffRole.AGENT else 0,
            tests=f"The owner's tests {ending}." if role is HandoffRole.TESTS else None,
            exit_status="ok" if result.ok else "failed",
            exit_code=result.exit_code,
            notes=f"The {role} {ending}. See read_handoff.",
            command=f"handoff {role}",
        )
        with suppress(HitchError, OSError):
            agent_reports.submit_report(self.project.instance, report)

    def _state_file(self) -> dict[HandoffFile, bytes]:
        return {HandoffFile.STATE: self.state.model_dump_json(indent=2).encode() + b"\n"}

    def _log(self, event: str, **facts: object) -> dict[HandoffFile, bytes]:
        run = {"runId": self.state.run_id, "iteration": self.state.iteration}
        head = {"version": 1, "at": int(time.time()), "event": event}
        line = json.dumps(head | run | {"planSha256": self.plan.sha256} | facts)
        return {HandoffFile.LOG: self.project.log_with(line)}

    def _audit(self, details: dict[str, Any], **facts: Any) -> None:
        run = {"runId": self.state.run_id, "agent": self.state.agent}
        details = run | {"plan": fingerprint(self.plan.text)} | details
        project = self.project
        audit_spool.record(
            project.instance,
            AuditKind.HANDOFF,
            workspace=project.workspace,
            details=details,
            **facts,
        )

    def _update(self, **fields: object) -> None:
        self.state = self.state.model_copy(update=fields)


def implement_once(run: HandoffRun) -> HandoffStopReason:
    return HandoffStopReason.FINISHED if run.implement().ok else HandoffStopReason.AGENT_FAILED


def _describe_exit(result: AgentExit) -> str:
    return "ran out of time" if result.timed_out else f"exited with {result.exit_code}"


def _render_patch(found: ProjectDiff | None) -> bytes:
    """Returns the diff within its size limit, in whole files, so that it still applies."""
    kept = bytearray()
    for section in found.files.values() if found else ():
        if len(kept) + len(section) <= MAX_DIFF_BYTES:
            kept += section
    return bytes(kept)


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
