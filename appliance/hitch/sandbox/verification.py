"""A commit that is made only if a command passes on its tree. The command is an ordinary job."""

import tempfile
import threading
from collections.abc import Hashable
from functools import partial
from pathlib import Path
from weakref import WeakValueDictionary

from hitch.audit.log import AuditLog
from hitch.common import replies
from hitch.common.callers import Identity
from hitch.common.errors import Code, HitchError
from hitch.common.files import remove_tree
from hitch.gate.commit.prepare import PreparedCommit, export_commit
from hitch.gate.commit.publish import CommitResult, publish_commit
from hitch.launcher.protocol import SCRATCH
from hitch.sandbox.backend import ExitStatus
from hitch.sandbox.commands import CommandService
from hitch.sandbox.jobs.job import Job, JobFailure, job_result
from hitch.sandbox.request import CommandRequest

TIMEOUT_MS = 3_600_000
# Of each stream's end, in the error of a command that failed.
OUTPUT_CHARS = 3000

_starting = threading.Lock()
_jobs: WeakValueDictionary[Hashable, Job] = WeakValueDictionary()


def start_verification(
    commands: CommandService, draft: PreparedCommit, argv: tuple[str, ...], identity: Identity
) -> Job:
    """A call that is repeated while its command runs gets the same job."""
    project = draft.repository.project
    key = (project, draft.branch, draft.parent, draft.tree, draft.message, argv, identity)
    with _starting:
        job = _jobs.get(key)
        if not (job and job.is_running and not job.controls.is_stopped):
            job = _jobs[key] = _submitted(commands, draft, argv, identity)
        return job


def verification_result(job: Job) -> CommitResult:
    """Of a job that has ended."""
    ended = job_result(job)
    if "error" not in (sequel := ended.sequel or {}):
        return CommitResult.model_validate(sequel | {"jobId": job.id})
    failure = JobFailure.model_validate(sequel)
    streams = (replies.tail(text, OUTPUT_CHARS) for text in (ended.stdout, ended.stderr) if text)
    hints = (failure.hint, ended.hint, f"read_job with job_id={job.id} has the output.")
    message = "\n".join([failure.message, *streams])
    raise HitchError(failure.error, message, " ".join(filter(None, hints)))


def _submitted(
    commands: CommandService, draft: PreparedCommit, argv: tuple[str, ...], identity: Identity
) -> Job:
    SCRATCH.mkdir(parents=True, exist_ok=True)
    folder = Path(tempfile.mkdtemp(prefix="verify-", dir=SCRATCH))
    try:
        tree = export_commit(draft, folder)
    except BaseException:
        remove_tree(folder)
        raise
    request = CommandRequest(
        draft.workspace,
        draft.repository.project,
        argv,
        timeout_ms=TIMEOUT_MS,
        tree=tree,
        identity=identity,
    )
    return commands.submit(
        request, partial(_commit_if_passed, draft, commands.trail), partial(remove_tree, folder)
    )


def _commit_if_passed(draft: PreparedCommit, trail: AuditLog, ending: ExitStatus) -> CommitResult:
    if ending.exit_code != 0:
        how = "did not finish" if ending.exit_code is None else f"exited with {ending.exit_code}"
        raise HitchError(
            Code.VERIFY_FAILED,
            f"Nothing was committed: verify {how}.",
            "It saw HEAD with only the named paths changed, and no ignored file. "
            "Mend the fault, or name the paths that are missing.",
        )
    return publish_commit(draft, trail)
