"""Makes a commit only if a command passes on the files to be committed.

The command is an ordinary job on an exported tree. The commit is its `on_finish` step, so it
happens even if the call that asked for it has returned.
"""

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
from hitch.sandbox.backend import ExitStatus
from hitch.sandbox.commands import CommandService
from hitch.sandbox.jobs.job import Job, JobFailure, job_result
from hitch.sandbox.request import CommandRequest

TIMEOUT_MS = 3_600_000
# How much of each stream's end is quoted in the error when the command fails.
OUTPUT_CHARS = 3000

_starting = threading.Lock()
_jobs: WeakValueDictionary[Hashable, Job] = WeakValueDictionary()


def start_verification(
    commands: CommandService, commit: PreparedCommit, argv: tuple[str, ...], identity: Identity
) -> Job:
    """Returns the job. A call that is repeated while its command runs gets the same job."""
    project = commit.repository.project
    key = (project, commit.branch, commit.parent, commit.tree, commit.message, argv, identity)
    with _starting:
        job = _jobs.get(key)
        if not (job and job.is_running and not job.controls.is_stopped):
            job = _jobs[key] = _submit(commands, commit, argv, identity)
        return job


def verification_result(job: Job) -> CommitResult:
    """Returns the commit that a finished job made, or raises with the command's output."""
    result = job_result(job)
    if "error" not in (outcome := result.sequel or {}):
        return CommitResult.model_validate(outcome | {"jobId": job.id})
    failure = JobFailure.model_validate(outcome)
    streams = (replies.tail(text, OUTPUT_CHARS) for text in (result.stdout, result.stderr) if text)
    hints = (failure.hint, result.hint, f"read_job with job_id={job.id} has the output.")
    message = "\n".join([failure.message, *streams])
    raise HitchError(failure.error, message, " ".join(filter(None, hints)))


def _submit(
    commands: CommandService, commit: PreparedCommit, argv: tuple[str, ...], identity: Identity
) -> Job:
    scratch = commands.runner.backend.scratch_folder
    scratch.mkdir(parents=True, exist_ok=True)
    folder = Path(tempfile.mkdtemp(prefix="verify-", dir=scratch))
    try:
        tree = export_commit(commit, folder)
    except BaseException:
        remove_tree(folder)
        raise
    request = CommandRequest(
        commit.workspace,
        commit.repository.project,
        argv,
        timeout_ms=TIMEOUT_MS,
        commit_folder=tree,
        identity=identity,
        notes="It ran on the files to be committed, not the workspace's.",
    )
    return commands.submit(
        request,
        partial(_commit_if_passed, commit, commands.audit_log),
        partial(remove_tree, folder),
    )


def _commit_if_passed(
    commit: PreparedCommit, audit_log: AuditLog, ending: ExitStatus
) -> CommitResult:
    if ending.exit_code != 0:
        how = "did not finish" if ending.exit_code is None else f"exited with {ending.exit_code}"
        raise HitchError(
            Code.VERIFY_FAILED,
            f"Nothing was committed: verify {how}.",
            "It saw HEAD with only the named paths changed, and no ignored file. "
            "Fix the fault, or name the paths that are missing.",
        )
    return publish_commit(commit, audit_log)
