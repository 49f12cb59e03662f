"""A job's course: the record that it starts with, the command, and the record that it leaves."""

import logging
import secrets
import shlex
import time
from collections.abc import Callable
from typing import Any

from hitch import replies
from hitch.errors import Code, HitchError
from hitch.sandbox.jobs.execution import Execution, Failure, Status
from hitch.sandbox.jobs.job import Job
from hitch.sandbox.jobs.testing import summary, testing
from hitch.sandbox.process import Ending
from hitch.sandbox.report import Report, report, unfinished
from hitch.sandbox.requests import Request
from hitch.sandbox.transaction import Finished
from hitch.values import Value
from hitch.workspace.changes.history import changed

COMMAND_CHARS = 300

# Runs in the job's thread once the command has ended. Its value may take 5,000 characters.
Sequel = Callable[[Ending], Value]

_FAULT = Failure(
    error=Code.INTERNAL_ERROR,
    message="hitch itself failed.",
    hint="Try once more. If it fails again, the owner can look at `hitch logs`.",
)

log = logging.getLogger("hitch.jobs")


def begun(request: Request) -> Execution:
    command = shlex.join(request.argv)
    shown = replies.head(command, COMMAND_CHARS)
    return Execution(
        id=f"job_{secrets.token_hex(6)}",
        workspace=request.workspace.id,
        grant_id=request.identity.grant_id,
        command=shown if shown == command else f"{shown}…",
        cwd=str(request.cwd),
        project=str(request.project),
        started_ns=time.time_ns(),
        testing=testing(request.argv),
        notes="It ran on the files to be committed, not the workspace's." if request.tree else None,
    )


def ended(
    job: Job, request: Request, run: Callable[[], Finished], sequel: Sequel | None
) -> Execution:
    """Never raises: whatever happens is the job's result."""
    try:
        facts = _facts(job, request, run, sequel)
    except HitchError as error:
        facts = {"status": Status.BLOCKED, "failure": Failure.of(error)}
    except Exception:
        log.exception("%s failed", job.id)
        facts = {"status": Status.BLOCKED, "failure": _FAULT}
    job.output.close()
    facts |= {"ended_ns": time.time_ns(), "output_bytes": job.output.transcript.size}
    return job.execution.model_copy(update=facts)


def _facts(
    job: Job, request: Request, run: Callable[[], Finished], sequel: Sequel | None
) -> dict[str, Any]:
    if job.controls.is_stopped:
        never = {"status": "exited", "stopped": True, "hint": "It was stopped before it started."}
        ending, told, files = Ending(None), unfinished(job.output, 0).model_copy(update=never), 0
    else:
        finished = run()
        ending, told = finished.ending, report(request, job.output, finished)
        files = len(changed(record.steps)) if (record := finished.landing.record) else 0
    return {
        "status": _status(told),
        "report": told,
        "changed_files": files,
        "tests": summary(f"{told.stdout}\n{told.stderr}") if job.execution.testing else None,
        "sequel": _outcome(sequel, ending).model_dump() if sequel else None,
    }


def _status(told: Report) -> Status:
    if told.stopped or told.timed_out:
        return Status.STOPPED if told.stopped else Status.TIMEOUT
    return Status.OK if told.exit_code == 0 else Status.FAILED


def _outcome(sequel: Sequel, ending: Ending) -> Value:
    try:
        return sequel(ending)
    except HitchError as error:
        return Failure.of(error)
