"""The owner's route by which a local agent's work enters the ledger, marked as its own word."""

import secrets
import time

from fastapi import APIRouter

from hitch import replies
from hitch.identity import OWNER_IDENTITY
from hitch.sandbox.controls import Controls
from hitch.sandbox.jobs.account import Account
from hitch.sandbox.jobs.course import COMMAND_CHARS
from hitch.sandbox.jobs.execution import Execution, Status, Testing
from hitch.sandbox.jobs.job import Job
from hitch.sandbox.jobs.jobs import Jobs
from hitch.sandbox.jobs.ledger import KEPT_EXECUTIONS
from hitch.sandbox.jobs.testing import summary, testing
from hitch.sandbox.output import Output
from hitch.sandbox.report import unfinished
from hitch.sandbox.transcript import Source
from hitch.tools.tool import Services
from hitch.workspace.registry import Workspace


def router(services: Services) -> APIRouter:
    routes = APIRouter(prefix="/owner")

    @routes.post("/records")
    def record(account: Account) -> dict[str, str]:
        workspace = services.workspaces.select(account.workspace)
        if earlier := _earlier(services.jobs, workspace, account):
            return {"id": earlier.id}
        output = Output()
        output.add(Source.STDOUT, account.output.encode())
        output.close()
        job = Job(_execution(workspace, account, output), output, Controls())
        services.jobs.begin(job)
        services.jobs.end(job, job.execution)
        return {"id": job.id}

    return routes


def _earlier(jobs: Jobs, workspace: Workspace, account: Account) -> Execution | None:
    if (since := account.unless_recorded_since) is None:
        return None
    same = (
        run
        for run in jobs.latest(workspace, KEPT_EXECUTIONS, OWNER_IDENTITY)
        if (run.task_id, run.iteration) == (account.task_id, account.iteration)
        and run.started_ns >= since * 1_000_000
    )
    return next(same, None)


def _execution(workspace: Workspace, account: Account, output: Output) -> Execution:
    project, now = str(workspace.resolve(account.project)), time.time_ns()
    kind = testing(["sh", "-c", account.command]) or (Testing.DECISIVE if account.tests else None)
    hint = f"{account.agent} reported this. hitch did not see it run."
    ending = {"status": "exited", "exit_code": account.exit_code, "hint": hint}
    return Execution(
        id=f"job_{secrets.token_hex(6)}",
        workspace=workspace.id,
        command=replies.head(account.command, COMMAND_CHARS),
        cwd=project,
        project=project,
        started_ns=now,
        ended_ns=now,
        status=Status(account.exit_status),
        testing=kind,
        tests=account.tests or (summary(account.output) if kind else None),
        changed_files=account.changed_files,
        output_bytes=output.transcript.size,
        notes=account.notes,
        reported_by=account.agent,
        task_id=account.task_id,
        iteration=account.iteration,
        report=unfinished(output, 0).model_copy(update=ending),
    )
