"""MERGED: write one docstring for this file.

Executions and their output, on disk.

Every job that can be asked about: the running ones in memory, and the rest in the ledger.
"""

import json
import logging
import sqlite3
import threading
from collections import OrderedDict
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from hitch.common.callers import Identity
from hitch.common.database import Database
from hitch.common.errors import Code, HitchError
from hitch.sandbox.backend import ProcessControls
from hitch.sandbox.jobs.job import Job, JobFailure, JobRecord, JobStatus
from hitch.sandbox.output import CommandOutput, OutputTranscript
from hitch.workspace.registry import Workspace

KEPT_EXECUTIONS = 500
KEPT_BYTES = 256 * 1024 * 1024
# Weighing the table takes as long as a small command does.
TRIM_EVERY = 20

_FORMATS = [
    """
    CREATE TABLE executions (
        number INTEGER PRIMARY KEY,
        id TEXT NOT NULL UNIQUE,
        workspace TEXT NOT NULL,
        is_test INTEGER NOT NULL,
        call TEXT,
        output_size INTEGER NOT NULL,
        execution BLOB NOT NULL,
        output BLOB NOT NULL,
        sources BLOB NOT NULL
    );
    CREATE INDEX undelivered ON executions (call) WHERE call NOT NULL
    """,
    """
    ALTER TABLE executions ADD COLUMN grant_id TEXT;
    ALTER TABLE executions ADD COLUMN is_shared INTEGER NOT NULL DEFAULT 0;
    UPDATE executions
    SET is_shared = json_extract(CAST(execution AS TEXT), '$.reportedBy') IS NOT NULL
    """,
]


class JobStore:
    def __init__(self, state: Path) -> None:
        self._database = Database(state / "executions.db", _FORMATS)
        # No command waits for the disk. A power cut can lose the newest rows, but not the file.
        self._database.rows("PRAGMA synchronous=NORMAL")

    def save(
        self, execution: JobRecord, transcript: OutputTranscript, call: str | None = None
    ) -> int:
        """Gives its number in the order of starting."""
        (row,) = self._database.rows(
            "INSERT INTO executions"
            " (id, workspace, is_test, call, output_size, execution, output, sources,"
            " grant_id, is_shared)"
            " VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10) ON CONFLICT (id) DO UPDATE"
            " SET call = ?4, output_size = ?5, execution = ?6, output = ?7, sources = ?8"
            " RETURNING number",
            *(execution.id, execution.workspace, bool(execution.testing), call, transcript.size),
            # Not pydantic's own JSON, which refuses a file name that is not UTF-8.
            json.dumps(execution.model_dump()).encode(),
            *(transcript.kept(), transcript.packed_sources()),
            *(execution.grant_id, execution.is_shared),
        )
        return int(row["number"])

    def release(self, job_id: str) -> None:
        self._database.rows("UPDATE executions SET call = NULL WHERE id = ?", job_id)

    def awaited(self, call: str) -> str | None:
        """The id of the newest job that this call started, and whose result it never got."""
        query = "SELECT id FROM executions WHERE call = ? ORDER BY number DESC LIMIT 1"
        return next((row["id"] for row in self._database.rows(query, call)), None)

    def load(self, job_id: str) -> tuple[JobRecord, OutputTranscript, str | None] | None:
        for row in self._database.rows("SELECT * FROM executions WHERE id = ?", job_id):
            transcript = OutputTranscript.restored(
                row["output_size"], row["output"], row["sources"]
            )
            return _execution(row), transcript, row["call"]
        return None

    def latest(
        self, workspace: str, limit: int, identity: Identity, only_tests: bool
    ) -> list[JobRecord]:
        """Filters as `Execution.is_visible` does, so that others' jobs do not use up `limit`."""
        rows = self._database.rows(
            "SELECT execution FROM executions WHERE workspace = ? AND is_test >= ?"
            " AND (? OR is_shared OR grant_id = ? OR (grant_id IS NULL AND ?))"
            " ORDER BY number DESC LIMIT ?",
            *(workspace, only_tests),
            *(identity.is_owner, identity.grant_id, identity.is_migrated, limit),
        )
        return [_execution(row) for row in rows]

    def trim(self, running: Collection[str]) -> None:
        rows = self._database.rows(
            "SELECT id, length(execution) + length(output) + length(sources) AS bytes"
            " FROM executions ORDER BY number DESC"
        )
        total = 0
        with self._database.transaction():
            for position, row in enumerate(rows):
                total += row["bytes"]
                if (position >= KEPT_EXECUTIONS or total > KEPT_BYTES) and row["id"] not in running:
                    self._database.rows("DELETE FROM executions WHERE id = ?", row["id"])


def _execution(row: sqlite3.Row) -> JobRecord:
    return JobRecord.model_validate(json.loads(row["execution"]))


# Ended jobs that stay in memory: for paging, and for when the disk is too full to record them.
RECENT_JOBS = 8

_LOST = JobFailure(
    error=Code.JOB_LOST,
    message="hitch stopped while this job ran. The command was killed, and its output is gone.",
    hint="Its changes were written only if it had just ended. Check git_status, then run it again.",
)

log = logging.getLogger("hitch.jobs")


class JobRegistry:
    def __init__(self, ledger: JobStore) -> None:
        self._ledger = ledger
        self._lock = threading.RLock()
        self._running: dict[str, Job] = {}
        self._recent: OrderedDict[str, Job] = OrderedDict()

    def begin(self, job: Job) -> None:
        """On record before it starts, so that a restart knows what it lost."""
        with self._lock, _recording():
            self._running[job.id] = job
            self._ledger.save(job.execution, job.output.transcript, job.call)

    def end(self, job: Job, execution: JobRecord) -> None:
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
    ) -> list[JobRecord]:
        """The newest first."""
        with self._lock:
            stored = map(_at_rest, self._ledger.latest(workspace.id, limit, identity, only_tests))
            held = [job.current_record for job in (self._running | self._recent).values()]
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
                job = Job(_at_rest(execution), CommandOutput(transcript), ProcessControls(), call)
                self._remember(job)
            return job

    def _remember(self, job: Job) -> None:
        self._recent[job.id] = job
        if len(self._recent) > RECENT_JOBS:
            self._recent.popitem(last=False)


def _at_rest(stored: JobRecord) -> JobRecord:
    """Of an execution that this process is not running."""
    lost = {"status": JobStatus.LOST, "failure": _LOST}
    return stored.model_copy(update=lost) if stored.status is JobStatus.RUNNING else stored


@contextmanager
def _recording() -> Iterator[None]:
    """A command whose changes have landed has not failed because its record cannot be written."""
    try:
        yield
    except sqlite3.Error as error:
        log.warning("A job is not on record: %s", error)
