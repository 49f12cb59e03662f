"""MERGED: write one docstring for this file.

The owner's routes for commands: the latest, the end of one's output, and stopping it.

The owner's route by which a local agent's work enters the ledger, marked as its own word.
"""

import secrets
import time
from typing import Any

from fastapi import APIRouter
from fastapi.responses import Response

from hitch.audit.records import AuditKind
from hitch.bridge.admin.history import escaped_json
from hitch.common import replies
from hitch.common.callers import OWNER_IDENTITY
from hitch.sandbox.backend import ProcessControls
from hitch.sandbox.commands import COMMAND_CHARS
from hitch.sandbox.jobs.agent_report import AgentReport
from hitch.sandbox.jobs.job import Job, JobRecord, JobStatus, RunnerExitCode
from hitch.sandbox.jobs.store import KEPT_EXECUTIONS, JobRegistry
from hitch.sandbox.jobs.testing import detect_tests, runner_summary
from hitch.sandbox.output import CommandOutput, StreamName
from hitch.sandbox.report import report_running
from hitch.tools.framework.tool import Services
from hitch.workspace.registry import Workspace

MAX_LISTED = 40
SHOWN_BYTES = 64 * 1024


def job_routes(services: Services) -> APIRouter:
    routes, jobs = APIRouter(prefix="/owner/jobs"), services.jobs

    def described(run: JobRecord) -> dict[str, Any]:
        return {
            "id": run.id,
            "workspaceName": services.workspaces.select(run.workspace).name,
            "command": run.command,
            "cwd": run.cwd,
            "status": run.status,
            "startedAt": run.started_ns // 1_000_000,
            "endedAt": run.ended_ns and run.ended_ns // 1_000_000,
            "exitCode": run.report and run.report.exit_code,
            "changeId": run.change_id,
            "changedFiles": run.changed_files,
            "reportedBy": run.reported_by,
            "problem": run.failure and run.failure.message,
        }

    @routes.get("")
    def latest() -> Response:
        """Every running job, then those that began last."""
        runs = {
            run.id: run
            for each in services.workspaces
            for run in jobs.latest(each, MAX_LISTED, OWNER_IDENTITY)
        }
        running = [job.execution for job in reversed(jobs.running())]
        ended = [run for run in runs.values() if run.id not in {each.id for each in running}]
        ended.sort(key=lambda run: -run.started_ns)
        return escaped_json({"jobs": [described(run) for run in (*running, *ended[:MAX_LISTED])]})

    @routes.get("/{job_id}")
    def one(job_id: str) -> Response:
        job = jobs.named(job_id)
        # In this order, so that a job is never told as ended without its last words.
        return escaped_json(described(job.execution) | _read_output_tail(job))

    @routes.post("/{job_id}/stop")
    def stop(job_id: str) -> dict[str, bool]:
        job = jobs.named(job_id)
        if was_running := job.is_running:
            details = {"action": "stop", "jobId": job.id}
            workspace = services.workspaces.select(job.execution.workspace)
            services.trail.record(AuditKind.JOB, workspace=workspace, details=details)
            services.commands.stop(job)
        return {"wasRunning": was_running}

    return routes


def _read_output_tail(job: Job) -> dict[str, Any]:
    with job.output.lock:
        size, end = job.output.transcript.size, job.output.transcript.end(SHOWN_BYTES)
    return {"output": end.decode(errors="backslashreplace"), "earlierBytes": size - len(end)}


def record_routes(services: Services) -> APIRouter:
    routes = APIRouter(prefix="/owner")

    @routes.post("/records")
    def record(account: AgentReport) -> dict[str, str]:
        workspace = services.workspaces.select(account.workspace)
        if earlier := _find_earlier(services.jobs, workspace, account):
            return {"id": earlier.id}
        output = CommandOutput()
        output.add(StreamName.STDOUT, account.output.encode())
        output.close()
        job = Job(_to_job_record(workspace, account, output), output, ProcessControls())
        services.jobs.begin(job)
        services.jobs.end(job, job.execution)
        return {"id": job.id}

    return routes


def _find_earlier(
    jobs: JobRegistry, workspace: Workspace, account: AgentReport
) -> JobRecord | None:
    if (since := account.unless_recorded_since) is None:
        return None
    same = (
        run
        for run in jobs.latest(workspace, KEPT_EXECUTIONS, OWNER_IDENTITY)
        if (run.task_id, run.iteration) == (account.task_id, account.iteration)
        and run.started_ns >= since * 1_000_000
    )
    return next(same, None)


def _to_job_record(workspace: Workspace, account: AgentReport, output: CommandOutput) -> JobRecord:
    project, now = str(workspace.resolve(account.project)), time.time_ns()
    kind = detect_tests(["sh", "-c", account.command]) or (
        RunnerExitCode.DECISIVE if account.tests else None
    )
    hint = f"{account.agent} reported this. hitch did not see it run."
    ending = {"status": "exited", "exit_code": account.exit_code, "hint": hint}
    return JobRecord(
        id=f"job_{secrets.token_hex(6)}",
        workspace=workspace.id,
        command=replies.head(account.command, COMMAND_CHARS),
        cwd=project,
        project=project,
        started_ns=now,
        ended_ns=now,
        status=JobStatus(account.exit_status),
        testing=kind,
        tests=account.tests or (runner_summary(account.output) if kind else None),
        changed_files=account.changed_files,
        output_bytes=output.transcript.size,
        notes=account.notes,
        reported_by=account.agent,
        task_id=account.task_id,
        iteration=account.iteration,
        report=report_running(output, 0).model_copy(update=ending),
    )
