"""What an observation rests on. The model names jobs, and hitch says how they went."""

import re
from collections.abc import Sequence

from hitch import replies
from hitch.errors import Code, HitchError
from hitch.sandbox.jobs.execution import Execution, Status
from hitch.scopes import Scope
from hitch.tools.tool import Call
from hitch.values import Omissible, Value

MAX_JOBS = 20
COMMAND_CHARS = 300

_JOB_ID = re.compile(r"\bjob_[0-9a-f]{12}\b|^job_\w+$")


class Evidence(Value):
    # Whether hitch itself ran this. It says nothing of whether a lesson follows from it.
    verified: bool
    job_id: Omissible[str] = None
    command: Omissible[str] = None
    status: Omissible[Status] = None
    exit_code: Omissible[int] = None
    # A local agent, whose word the record is.
    reported_by: Omissible[str] = None
    # The model's own words.
    claim: Omissible[str] = None


def checked(call: Call, untrusted: Sequence[str]) -> list[Evidence]:
    """An id within a sentence is looked up too, and the sentence stays a claim."""
    job_ids = dict.fromkeys(found for text in untrusted for found in _JOB_ID.findall(text))
    if job_ids and Scope.EXECUTION not in call.caller.scopes:
        message = f"Citing a job needs {Scope.EXECUTION}, which this connection was not granted."
        raise HitchError(Code.INSUFFICIENT_SCOPE, message, "Leave the job ids out.")
    if len(job_ids) > MAX_JOBS:
        raise HitchError(Code.TOO_LARGE, f"More than {MAX_JOBS} jobs are cited.", "Cite fewer.")
    runs = (call.find_job(job_id).execution for job_id in job_ids)
    claims = (Evidence(verified=False, claim=text) for text in untrusted if text not in job_ids)
    return [*map(_account, runs), *claims]


def _account(run: Execution) -> Evidence:
    if run.status is Status.RUNNING:
        raise HitchError(Code.CONFLICT, f"{run.id} is still running.", "Wait for it with read_job.")
    command = replies.head(run.command.encode(errors="replace").decode(), COMMAND_CHARS)
    return Evidence(
        verified=run.reported_by is None,
        job_id=run.id,
        command=command + "…" * (len(command) < len(run.command)),
        status=run.status,
        exit_code=run.report.exit_code if run.report else None,
        reported_by=run.reported_by,
    )
