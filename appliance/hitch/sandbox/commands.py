"""Turns a request into a job: queues it, runs it in a worker thread, and records how it ended."""

import logging
import secrets
import shlex
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import ExitStack, suppress
from contextvars import copy_context
from functools import partial
from typing import Any

from hitch.audit.log import AuditLog
from hitch.audit.records import AuditDecision, AuditKind
from hitch.common import callers, replies
from hitch.common.errors import Code, HitchError
from hitch.common.values import Value
from hitch.drafts.draft import Draft
from hitch.gate.apply import Gate
from hitch.gate.approvals.store import ApprovalStore
from hitch.gate.history import list_changed_paths
from hitch.policy.schema import SandboxPolicy, Tier
from hitch.sandbox.backend import (
    ExitStatus,
    ProcessControls,
    SandboxBackend,
    SandboxSpec,
)
from hitch.sandbox.jobs.freshness import can_join
from hitch.sandbox.jobs.job import Job, JobFailure, JobRecord, JobStatus
from hitch.sandbox.jobs.loopback import JobLoopbacks
from hitch.sandbox.jobs.queue import JobQueue
from hitch.sandbox.jobs.store import JobRegistry
from hitch.sandbox.jobs.testing import detect_tests, runner_summary
from hitch.sandbox.output import CommandOutput
from hitch.sandbox.probe import IsolationProbe
from hitch.sandbox.report import CommandReport, report_finished, report_never_started
from hitch.sandbox.request import CommandRequest
from hitch.sandbox.run import CommandRunner
from hitch.sandbox.session import SessionSandbox
from hitch.workspace.projects import is_home
from hitch.workspace.registry import Workspace

COMMAND_CHARS = 300

# Runs in the job's thread once the command has ended. What it returns or raises is stored in the
# field of the job's result that clients know as `sequel`. It may take up to 5,000 characters.
OnFinish = Callable[[ExitStatus], Value]

_INTERNAL_FAILURE = JobFailure(
    error=Code.INTERNAL_ERROR,
    message="hitch itself failed.",
    hint="Try once more. If it fails again, the owner can look at `hitch logs`.",
)

log = logging.getLogger("hitch.jobs")


class CommandService:
    def __init__(
        self,
        gate: Gate,
        approvals: ApprovalStore,
        jobs: JobRegistry,
        audit_log: AuditLog,
        limits: SandboxPolicy,
        backend: SandboxBackend,
    ) -> None:
        self.audit_log = audit_log
        self.runner = CommandRunner(backend, gate, approvals)
        self.isolation = IsolationProbe(limits, backend)
        self._jobs = jobs
        self._queue = JobQueue(limits)
        self._submit_lock = threading.Lock()

    @property
    def loopbacks(self) -> JobLoopbacks:
        return JobLoopbacks(self._jobs, self.runner.backend, self._queue.is_waiting)

    def submit(
        self,
        request: CommandRequest,
        on_finish: OnFinish | None = None,
        cleanup: Callable[[], object] = lambda: None,
    ) -> Job:
        """Queues a command, and returns its job at once.

        `on_finish` runs unless the sandbox fails. `cleanup` runs once, last, whatever happens: also
        when the request is refused here.
        """
        try:
            request.check()
            with self._submit_lock:
                return self._enqueue(request, None, on_finish, cleanup)
        except BaseException:
            cleanup()
            raise

    def submit_once(
        self, request: CommandRequest, call_digest: str, granted: Iterable[Workspace]
    ) -> tuple[Job, bool]:
        """Like `submit`, but a call that repeats one whose result never arrived gets that job.

        The second value says whether the job was there already.
        """
        request.check()
        with self._submit_lock:
            if original := self._jobs.find_undelivered(call_digest):
                workspace, gate = request.workspace, self.runner.gate
                if isinstance(workspace, Draft):
                    granted, gate = [workspace], workspace.gate
                if can_join(original, workspace, granted, gate.journal):
                    return original, True
                self._jobs.release(original)
            return self._enqueue(request, call_digest), False

    def _enqueue(
        self,
        request: CommandRequest,
        call_digest: str | None,
        on_finish: OnFinish | None = None,
        cleanup: Callable[[], object] = lambda: None,
    ) -> Job:
        self.isolation.require_sandbox()
        self.loopbacks.check(request)
        self._queue.require_room()
        controls = ProcessControls(request.stdin, request.interactive)
        job = Job(new_job_record(request), CommandOutput(), controls, call_digest)
        self._jobs.begin(job)
        # With the call's context, its changes are audited as that call's, however late they come.
        work = partial(copy_context().run, self._run_job, job, request, on_finish, cleanup)
        self._queue.add(job.id, work)
        return job

    def _run_job(
        self,
        job: Job,
        request: CommandRequest,
        on_finish: OnFinish | None,
        cleanup: Callable[[], object],
    ) -> None:
        """Runs the command and ends its job. An error becomes the job's result."""
        job.is_queued = False
        try:
            fields = self._run_command(job, request, on_finish)
        except HitchError as error:
            fields = {"status": JobStatus.BLOCKED, "failure": JobFailure.of(error)}
        except Exception:
            log.exception("%s failed", job.id)
            fields = {"status": JobStatus.BLOCKED, "failure": _INTERNAL_FAILURE}
        job.output.close()
        fields |= {"ended_ns": time.time_ns(), "output_bytes": job.output.transcript.size}
        record = job.record.model_copy(update=fields)
        try:
            cleanup()
        except Exception:
            log.exception("%s was not cleaned up", job.id)
        # This comes before the reply, or the caller's next command could find its place taken.
        self._queue.finish(job.id)
        self._audit_end(request, record)
        self._jobs.end(job, record)

    def _run_command(
        self, job: Job, request: CommandRequest, on_finish: OnFinish | None
    ) -> dict[str, Any]:
        """Returns the fields that the command's end sets in the job's record."""
        loopback_of = None
        if request.connect_to and not job.controls.is_stopped:
            loopback_of = self.loopbacks.wait_for_sandbox(self.loopbacks.find(request))
        if job.controls.is_stopped:
            ending, report, written = ExitStatus(None), report_never_started(), None
        else:
            self.isolation.require_passed()
            outcome = self.runner.run(request, job.output, job.controls, loopback_of)
            ending, written = outcome.ending, outcome.changes.record
            report = report_finished(request, job.output, outcome)
            if report.exit_code:
                report = self.loopbacks.add_hint(job, request, report)
        printed = f"{report.stdout}\n{report.stderr}"
        return {
            "status": _job_status(report),
            "report": report,
            "changed_files": len(list_changed_paths(written.steps)) if written else 0,
            "tests": runner_summary(printed) if job.record.testing else None,
            "sequel": _call_on_finish(on_finish, ending).model_dump() if on_finish else None,
        }

    def _audit_end(self, request: CommandRequest, job: JobRecord) -> None:
        """Gives the job's end its own audit record, since its call may have returned long ago."""
        details: dict[str, Any] = {"jobId": job.id, "command": request.argv, "status": job.status}
        if request.connect_to:
            details["connectTo"] = request.connect_to
        if report := job.report:
            details |= report.model_dump(include={"exit_code", "withheld", "limit"})
        self.audit_log.record(
            AuditKind.JOB,
            workspace=request.workspace,
            decision=AuditDecision.FAILED if job.failure else AuditDecision.ALLOWED,
            error=job.failure.error if job.failure else None,
            duration_ms=report.duration_ms if report else None,
            # A draft's changes are in its own journal.
            change_id=None if job.draft else job.change_id,
            details=details | ({"draft": job.draft} if job.draft else {}),
        )

    def stop(self, job: Job) -> None:
        """Stops a job. One that is still queued ends here, without a sandbox."""
        job.controls.stop()
        if work := self._queue.withdraw(job.id):
            work()

    def stop_jobs_of(self, grant_id: str, workspace_id: str | None = None) -> None:
        """Stops a grant's jobs, in one workspace or in all. Their changes are withheld."""
        for job in self._jobs.running():
            record = job.record
            is_grants = callers.grant_of(record.grant_id or "") == grant_id
            if is_grants and workspace_id in (None, record.workspace):
                self.stop(job)

    def stop_jobs_in(self, draft_id: str) -> None:
        for job in self._jobs.running():
            if job.record.draft_id == draft_id:
                self.stop(job)

    def open_session(self, request: CommandRequest, stack: ExitStack) -> SessionSandbox:
        """Opens a sandbox outside the queue, so the caller has to limit how many there are."""
        request.check()
        self.isolation.require_passed()
        return SessionSandbox(self.runner, request, stack)

    def start(self) -> None:
        self.runner.backend.start()
        self.isolation.report()

    def warm(self, workspace: Workspace) -> None:
        """Has a sandbox ready before the workspace's first command."""
        with suppress(HitchError):
            self.isolation.require_passed()
            top = workspace.project if isinstance(workspace, Draft) else workspace.top()
            if top.rules.tier is Tier.WRITE_EXEC and not is_home(workspace, top):
                self.runner.backend.warm(SandboxSpec(workspace, top))


def new_job_record(request: CommandRequest) -> JobRecord:
    command = shlex.join(request.argv)
    shown = replies.head(command, COMMAND_CHARS)
    draft = request.workspace.record if isinstance(request.workspace, Draft) else None
    return JobRecord(
        id=f"job_{secrets.token_hex(6)}",
        workspace=request.workspace.id,
        grant_id=request.identity.grant_id,
        command=shown if shown == command else f"{shown}…",
        cwd=str(request.cwd),
        project=str(request.project),
        started_ns=time.time_ns(),
        testing=detect_tests(request.argv),
        notes=request.notes,
        draft=draft and draft.name,
        draft_id=draft and draft.id,
    )


def _job_status(report: CommandReport) -> JobStatus:
    if report.stopped or report.timed_out:
        return JobStatus.STOPPED if report.stopped else JobStatus.TIMEOUT
    return JobStatus.OK if report.exit_code == 0 else JobStatus.FAILED


def _call_on_finish(on_finish: OnFinish, ending: ExitStatus) -> Value:
    try:
        return on_finish(ending)
    except HitchError as error:
        return JobFailure.of(error)
