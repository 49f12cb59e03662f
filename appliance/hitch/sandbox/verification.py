"""A commit that is made only if a command passes on its tree. The command is an ordinary job."""

import tempfile
import threading
from collections.abc import Hashable
from functools import partial
from pathlib import Path
from weakref import WeakValueDictionary

from hitch import replies
from hitch.audit.trail import Trail
from hitch.containers.layers import SCRATCH
from hitch.containers.scrap import scrap
from hitch.errors import Code, HitchError
from hitch.identity import Identity
from hitch.sandbox.commands import Commands
from hitch.sandbox.jobs.execution import Failure
from hitch.sandbox.jobs.job import Job
from hitch.sandbox.jobs.results import result
from hitch.sandbox.process import Ending
from hitch.sandbox.requests import Request
from hitch.workspace.git.commit.draft import Draft
from hitch.workspace.git.commit.export import export
from hitch.workspace.git.commit.publish import Committed, publish

TIMEOUT_MS = 3_600_000
# Of each stream's end, in the error of a command that failed.
OUTPUT_CHARS = 3000

_starting = threading.Lock()
_jobs: WeakValueDictionary[Hashable, Job] = WeakValueDictionary()


def start(commands: Commands, draft: Draft, argv: tuple[str, ...], identity: Identity) -> Job:
    """A call that is repeated while its command runs gets the same job."""
    project = draft.repository.project
    key = (project, draft.branch, draft.parent, draft.tree, draft.message, argv, identity)
    with _starting:
        job = _jobs.get(key)
        if not (job and job.is_running and not job.controls.is_stopped):
            job = _jobs[key] = _submitted(commands, draft, argv, identity)
        return job


def outcome(job: Job) -> Committed:
    """Of a job that has ended."""
    ended = result(job)
    if "error" not in (sequel := ended.sequel or {}):
        return Committed.model_validate(sequel | {"jobId": job.id})
    failure = Failure.model_validate(sequel)
    streams = (replies.tail(text, OUTPUT_CHARS) for text in (ended.stdout, ended.stderr) if text)
    hints = (failure.hint, ended.hint, f"read_job with job_id={job.id} has the output.")
    message = "\n".join([failure.message, *streams])
    raise HitchError(failure.error, message, " ".join(filter(None, hints)))


def _submitted(commands: Commands, draft: Draft, argv: tuple[str, ...], identity: Identity) -> Job:
    SCRATCH.mkdir(parents=True, exist_ok=True)
    folder = Path(tempfile.mkdtemp(prefix="verify-", dir=SCRATCH))
    try:
        tree = export(draft, folder)
    except BaseException:
        scrap(folder)
        raise
    request = Request(
        draft.workspace,
        draft.repository.project,
        argv,
        timeout_ms=TIMEOUT_MS,
        tree=tree,
        identity=identity,
    )
    return commands.submit(
        request, partial(_commit_if_passed, draft, commands.trail), partial(scrap, folder)
    )


def _commit_if_passed(draft: Draft, trail: Trail, ending: Ending) -> Committed:
    if ending.exit_code != 0:
        how = "did not finish" if ending.exit_code is None else f"exited with {ending.exit_code}"
        raise HitchError(
            Code.VERIFY_FAILED,
            f"Nothing was committed: verify {how}.",
            "It saw HEAD with only the named paths changed, and no ignored file. "
            "Mend the fault, or name the paths that are missing.",
        )
    return publish(draft, trail)
