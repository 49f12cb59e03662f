"""MERGED: write one docstring for this file.

A job's course: the record that it starts with, the command, and the record that it leaves.

A job's end, as the audit trail has it. The call that started it may have returned long ago.

Which jobs run now, and which wait. Unlike an executor's queue, this one can be left.

The way to the sandboxes: a request goes in, and a job comes out.
"""

import logging
import secrets
import shlex
import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from contextvars import copy_context
from functools import partial
from typing import Any

from hitch.audit.log import AuditLog
from hitch.audit.records import AuditDecision, AuditKind
from hitch.common import callers, replies
from hitch.common.errors import Code, HitchError
from hitch.common.files import remove_tree
from hitch.common.values import Value
from hitch.gate.apply import Gate
from hitch.gate.approvals.store import ApprovalStore
from hitch.gate.history import list_changed_paths
from hitch.launcher.protocol import SCRATCH
from hitch.policy.schema import SandboxPolicy, Tier
from hitch.sandbox.backend import (
    ExitStatus,
    ProcessControls,
    is_launcher_up,
    lease_sandbox,
    sandbox_unavailable,
)
from hitch.sandbox.jobs.freshness import can_join
from hitch.sandbox.jobs.job import Job, JobFailure, JobRecord, JobStatus
from hitch.sandbox.jobs.store import JobRegistry
from hitch.sandbox.jobs.testing import detect_tests, runner_summary
from hitch.sandbox.output import CommandOutput
from hitch.sandbox.probe import IsolationReport, probe_isolation
from hitch.sandbox.report import CommandReport, report_finished, report_running
from hitch.sandbox.request import CommandRequest, is_home
from hitch.sandbox.run import CommandOutcome, run_in_sandbox
from hitch.sandbox.session import SessionSandbox
from hitch.workspace.registry import Workspace

COMMAND_CHARS = 300

# Runs in the job's thread once the command has ended. Its value may take 5,000 characters.
OnFinish = Callable[[ExitStatus], Value]

_FAULT = JobFailure(
    error=Code.INTERNAL_ERROR,
    message="hitch itself failed.",
    hint="Try once more. If it fails again, the owner can look at `hitch logs`.",
)

log = logging.getLogger("hitch.jobs")


def new_job_record(request: CommandRequest) -> JobRecord:
    command = shlex.join(request.argv)
    shown = replies.head(command, COMMAND_CHARS)
    return JobRecord(
        id=f"job_{secrets.token_hex(6)}",
        workspace=request.workspace.id,
        grant_id=request.identity.grant_id,
        command=shown if shown == command else f"{shown}…",
        cwd=str(request.cwd),
        project=str(request.project),
        started_ns=time.time_ns(),
        testing=detect_tests(request.argv),
        notes="It ran on the files to be committed, not the workspace's." if request.tree else None,
    )


def _run_to_record(
    job: Job, request: CommandRequest, run: Callable[[], CommandOutcome], sequel: OnFinish | None
) -> JobRecord:
    """Never raises: whatever happens is the job's result."""
    try:
        facts = _facts(job, request, run, sequel)
    except HitchError as error:
        facts = {"status": JobStatus.BLOCKED, "failure": JobFailure.of(error)}
    except Exception:
        log.exception("%s failed", job.id)
        facts = {"status": JobStatus.BLOCKED, "failure": _FAULT}
    job.output.close()
    facts |= {"ended_ns": time.time_ns(), "output_bytes": job.output.transcript.size}
    return job.execution.model_copy(update=facts)


def _facts(
    job: Job, request: CommandRequest, run: Callable[[], CommandOutcome], sequel: OnFinish | None
) -> dict[str, Any]:
    if job.controls.is_stopped:
        never = {"status": "exited", "stopped": True, "hint": "It was stopped before it started."}
        ending, told, files = (
            ExitStatus(None),
            report_running(job.output, 0).model_copy(update=never),
            0,
        )
    else:
        finished = run()
        ending, told = finished.ending, report_finished(request, job.output, finished)
        files = len(list_changed_paths(record.steps)) if (record := finished.landing.record) else 0
    return {
        "status": _status(told),
        "report": told,
        "changed_files": files,
        "tests": runner_summary(f"{told.stdout}\n{told.stderr}") if job.execution.testing else None,
        "sequel": _outcome(sequel, ending).model_dump() if sequel else None,
    }


def _status(told: CommandReport) -> JobStatus:
    if told.stopped or told.timed_out:
        return JobStatus.STOPPED if told.stopped else JobStatus.TIMEOUT
    return JobStatus.OK if told.exit_code == 0 else JobStatus.FAILED


def _outcome(sequel: OnFinish, ending: ExitStatus) -> Value:
    try:
        return sequel(ending)
    except HitchError as error:
        return JobFailure.of(error)


def record_end(trail: AuditLog, request: CommandRequest, ended: JobRecord) -> None:
    details: dict[str, Any] = {"jobId": ended.id, "command": request.argv, "status": ended.status}
    if report := ended.report:
        details |= report.model_dump(include={"exit_code", "withheld"})
    trail.record(
        AuditKind.JOB,
        workspace=request.workspace,
        decision=AuditDecision.FAILED if ended.failure else AuditDecision.ALLOWED,
        error=ended.failure.error if ended.failure else None,
        duration_ms=report.duration_ms if report else None,
        change_id=ended.change_id,
        details=details,
    )


Work = Callable[[], None]


class JobQueue:
    def __init__(self, limits: SandboxPolicy) -> None:
        self._limits = limits
        self._lock = threading.Lock()
        self._workers = ThreadPoolExecutor(limits.running)
        self._running: set[str] = set()
        self._waiting: dict[str, Work] = {}

    def require_room(self) -> None:
        with self._lock:
            room = self._limits.running + self._limits.queued
            if len(self._running) + len(self._waiting) >= room:
                raise HitchError(
                    Code.BUSY,
                    f"{self._limits.running} commands are running and the queue is full.",
                    "Wait for one, or stop one with control_job. execution_summary lists them.",
                )

    def enter(self, job_id: str, work: Work) -> None:
        with self._lock:
            self._waiting[job_id] = work
            self._advance()

    def withdraw(self, job_id: str) -> Work | None:
        """The work of a job that is still waiting. Its turn will never come."""
        with self._lock:
            return self._waiting.pop(job_id, None)

    def leave(self, job_id: str) -> None:
        with self._lock:
            self._running.discard(job_id)
            self._advance()

    def _advance(self) -> None:
        if self._waiting and len(self._running) < self._limits.running:
            job_id = next(iter(self._waiting))
            self._running.add(job_id)
            self._workers.submit(self._waiting.pop(job_id))


LAUNCHER_START_SECONDS = 30


class CommandService:
    def __init__(
        self,
        gate: Gate,
        approvals: ApprovalStore,
        jobs: JobRegistry,
        trail: AuditLog,
        limits: SandboxPolicy,
    ) -> None:
        self.trail = trail
        self._gate = gate
        self._approvals = approvals
        self._limits = limits
        self._jobs = jobs
        self._turns = JobQueue(limits)
        self._admitting = threading.Lock()
        self._probing = threading.Lock()
        self._isolation: IsolationReport | None = None

    def start(self) -> None:
        remove_tree(SCRATCH)
        deadline = time.monotonic() + LAUNCHER_START_SECONDS
        while not is_launcher_up() and time.monotonic() < deadline:
            time.sleep(0.02)
        self.isolation()

    def isolation(self) -> IsolationReport:
        """A probe that failed on an engine is tried again; any other stands."""
        with self._probing:
            if not (self._isolation and (self._isolation.ok or self.has_no_sandbox)):
                self._isolation = probe_isolation(self._limits)
            return self._isolation

    @property
    def has_no_sandbox(self) -> bool:
        """For as long as this bridge runs, so that its catalogue does not come and go."""
        return self._isolation is not None and self._isolation.kind == "none"

    def require_sandbox(self) -> None:
        if self.has_no_sandbox:
            raise HitchError(
                Code.SANDBOX_UNAVAILABLE,
                "Commands are off: this machine has no sandbox for them.",
                "Read, search and patch instead. `hitch status` tells the owner what is missing.",
            )

    def warm(self, workspace: Workspace) -> None:
        """Have sandboxes waiting before the first command."""
        with suppress(HitchError):
            self.require_sandbox()
            top = workspace.top()
            if top.rules.tier is Tier.WRITE_EXEC and not is_home(workspace, top):
                with lease_sandbox(workspace, top, self.isolation().view):
                    pass

    def submit(
        self,
        request: CommandRequest,
        sequel: OnFinish | None = None,
        cleanup: Callable[[], object] = lambda: None,
    ) -> Job:
        """`sequel` runs unless the sandbox fails. `cleanup` runs once, last, whatever happens:
        also when the request is refused here."""
        try:
            request.check()
            with self._admitting:
                return self._admit(request, None, sequel, cleanup)
        except BaseException:
            cleanup()
            raise

    def submit_once(
        self, request: CommandRequest, call: str, all_workspaces: Iterable[Workspace]
    ) -> tuple[Job, bool]:
        """The job for the call with this digest, and whether it was there already."""
        request.check()
        with self._admitting:
            if original := self._jobs.awaited(call):
                if can_join(original, request.workspace, all_workspaces, self._gate.journal):
                    return original, True
                self._jobs.release(original)
            return self._admit(request, call), False

    def open_session(self, request: CommandRequest, stack: ExitStack) -> SessionSandbox:
        """It takes no turn, so whoever asks has to limit how many there are."""
        request.check()
        if problem := self.isolation().problem:
            raise sandbox_unavailable(problem)
        return SessionSandbox(self._gate, self._approvals, request, stack)

    def stop(self, job: Job) -> None:
        job.controls.stop()
        if work := self._turns.withdraw(job.id):
            work()

    def stop_jobs_of(self, grant_id: str, workspace_id: str | None = None) -> None:
        """Stops a grant's jobs, in one workspace or in all. Their changes are withheld."""
        for job in self._jobs.running():
            run = job.execution
            is_grants = callers.grant_of(run.grant_id or "") == grant_id
            if is_grants and workspace_id in (None, run.workspace):
                self.stop(job)

    def _admit(
        self,
        request: CommandRequest,
        call: str | None,
        sequel: OnFinish | None = None,
        cleanup: Callable[[], object] = lambda: None,
    ) -> Job:
        self.require_sandbox()
        self._turns.require_room()
        job = Job(
            new_job_record(request),
            CommandOutput(),
            ProcessControls(request.stdin, request.interactive),
            call,
        )
        self._jobs.begin(job)
        # However much later its changes land, they are on record as this call's.
        work = partial(copy_context().run, self._work, job, request, sequel, cleanup)
        self._turns.enter(job.id, work)
        return job

    def _work(
        self,
        job: Job,
        request: CommandRequest,
        sequel: OnFinish | None,
        cleanup: Callable[[], object],
    ) -> None:
        job.is_queued = False
        execution = _run_to_record(job, request, partial(self._transact, job, request), sequel)
        try:
            cleanup()
        except Exception:
            log.exception("%s was not cleaned up", job.id)
        # Before the reply, or the caller's next command could find its own place still taken.
        self._turns.leave(job.id)
        record_end(self.trail, request, execution)
        self._jobs.end(job, execution)

    def _transact(self, job: Job, request: CommandRequest) -> CommandOutcome:
        isolation = self.isolation()
        if isolation.problem:
            raise sandbox_unavailable(isolation.problem)
        return run_in_sandbox(
            self._gate, self._approvals, request, job.output, job.controls, isolation.view
        )
