"""The owner's routes for commands: the latest, the end of one's output, and stopping it."""

from typing import Any

from fastapi import APIRouter
from fastapi.responses import Response

from hitch.audit.entries import Kind
from hitch.bridge.owner_changes import escaped_json
from hitch.identity import OWNER_IDENTITY
from hitch.sandbox.jobs.execution import Execution
from hitch.sandbox.jobs.job import Job
from hitch.tools.tool import Services

LISTED = 40
SHOWN_BYTES = 64 * 1024


def router(services: Services) -> APIRouter:
    routes, jobs = APIRouter(prefix="/owner/jobs"), services.jobs

    def described(run: Execution) -> dict[str, Any]:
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
            for run in jobs.latest(each, LISTED, OWNER_IDENTITY)
        }
        running = [job.execution for job in reversed(jobs.running())]
        ended = [run for run in runs.values() if run.id not in {each.id for each in running}]
        ended.sort(key=lambda run: -run.started_ns)
        return escaped_json({"jobs": [described(run) for run in (*running, *ended[:LISTED])]})

    @routes.get("/{job_id}")
    def one(job_id: str) -> Response:
        job = jobs.named(job_id)
        # In this order, so that a job is never told as ended without its last words.
        return escaped_json(described(job.execution) | _output(job))

    @routes.post("/{job_id}/stop")
    def stop(job_id: str) -> dict[str, bool]:
        job = jobs.named(job_id)
        if was_running := job.is_running:
            details = {"action": "stop", "jobId": job.id}
            workspace = services.workspaces.select(job.execution.workspace)
            services.trail.record(Kind.JOB, workspace=workspace, details=details)
            services.commands.stop(job)
        return {"wasRunning": was_running}

    return routes


def _output(job: Job) -> dict[str, Any]:
    with job.output.lock:
        size, end = job.output.transcript.size, job.output.transcript.end(SHOWN_BYTES)
    return {"output": end.decode(errors="backslashreplace"), "earlierBytes": size - len(end)}
