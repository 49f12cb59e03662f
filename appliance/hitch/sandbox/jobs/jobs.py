"""Every job that can be asked about: the running ones in memory, and the rest in the ledger."""

import logging
import sqlite3
import threading
from collections import OrderedDict
from collections.abc import Iterator
from contextlib import contextmanager

from hitch.errors import Code, HitchError
from hitch.identity import Identity
from hitch.sandbox.controls import Controls
from hitch.sandbox.jobs.execution import Execution, Failure, Status
from hitch.sandbox.jobs.job import Job
from hitch.sandbox.jobs.ledger import TRIM_EVERY, Ledger
from hitch.sandbox.output import Output
from hitch.workspace.registry import Workspace

# Ended jobs that stay in memory: for paging, and for when the disk is too full to record them.
RECENT_JOBS = 8

_LOST = Failure(
    error=Code.JOB_LOST,
    message="hitch stopped while this job ran. The command was killed, and its output is gone.",
    hint="Its changes were written only if it had just ended. Check git_status, then run it again.",
)

log = logging.getLogger("hitch.jobs")


class Jobs:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._lock = threading.RLock()
        self._running: dict[str, Job] = {}
        self._recent: OrderedDict[str, Job] = OrderedDict()

    def begin(self, job: Job) -> None:
        """On record before it starts, so that a restart knows what it lost."""
        with self._lock, _recording():
            self._running[job.id] = job
            self._ledger.save(job.execution, job.output.transcript, job.call)

    def end(self, job: Job, execution: Execution) -> None:
        with self._lock:
            number = 0
            with _recording():
                number = self._ledger.save(execution, job.output.transcript, job.call)
            self._remember(self._running.pop(job.id))
            job.end(execution)
            if number % TRIM_EVERY == 0:
                with _recording():
                    self._ledger.trim(self._running)

    def release(self, job: Job) -> None:
        """From now on, the call that started `job` runs anew."""
        with self._lock, _recording():
            job.call = self._recent.get(job.id, job).call = None
            self._ledger.release(job.id)

    def awaited(self, call: str) -> Job | None:
        with self._lock:
            for job in (*self._running.values(), *self._recent.values()):
                if job.call == call:
                    return job
            found = self._find(job_id) if (job_id := self._ledger.awaited(call)) else None
            return found if found and found.call == call else None

    def find(self, workspace: Workspace, job_id: str, identity: Identity) -> Job:
        """Another grant's job gets the same refusal as one that does not exist."""
        job = self._find(job_id)
        if job is None or not job.execution.is_visible(workspace.id, identity):
            message = f"The workspace {workspace.name} has no job {job_id!r} of yours."
            raise HitchError(Code.NOT_FOUND, message, "execution_summary lists your latest jobs.")
        return job

    def named(self, job_id: str) -> Job:
        """For the owner, in whichever workspace it ran."""
        if (job := self._find(job_id)) is None:
            raise HitchError(Code.NOT_FOUND, "No job has that id.", "Only the latest are kept.")
        return job

    def running(self) -> list[Job]:
        """The oldest first, with those that wait for their turn."""
        with self._lock:
            return list(self._running.values())

    def latest(
        self, workspace: Workspace, limit: int, identity: Identity, only_tests: bool = False
    ) -> list[Execution]:
        """The newest first."""
        with self._lock:
            stored = map(_at_rest, self._ledger.latest(workspace.id, limit, identity, only_tests))
            held = [job.so_far for job in (self._running | self._recent).values()]
        found = {
            run.id: run
            for run in (*stored, *held)
            if run.is_visible(workspace.id, identity) and (run.testing or not only_tests)
        }
        return sorted(found.values(), key=lambda run: -run.started_ns)[:limit]

    def _find(self, job_id: str) -> Job | None:
        with self._lock:
            job = self._running.get(job_id) or self._recent.get(job_id)
            if job is None and (stored := self._ledger.load(job_id)):
                execution, transcript, call = stored
                job = Job(_at_rest(execution), Output(transcript), Controls(), call)
                self._remember(job)
            return job

    def _remember(self, job: Job) -> None:
        self._recent[job.id] = job
        if len(self._recent) > RECENT_JOBS:
            self._recent.popitem(last=False)


def _at_rest(stored: Execution) -> Execution:
    """Of an execution that this process is not running."""
    lost = {"status": Status.LOST, "failure": _LOST}
    return stored.model_copy(update=lost) if stored.status is Status.RUNNING else stored


@contextmanager
def _recording() -> Iterator[None]:
    """A command whose changes have landed has not failed because its record cannot be written."""
    try:
        yield
    except sqlite3.Error as error:
        log.warning("A job is not on record: %s", error)
