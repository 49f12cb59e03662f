"""A job in its three forms: the stored record, the live object, and the result in a reply."""

import asyncio
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from enum import StrEnum
from typing import Any

from hitch.common.callers import Identity
from hitch.common.errors import Code, HitchError
from hitch.common.values import Omissible, Value
from hitch.sandbox.backend import ProcessControls
from hitch.sandbox.output import CommandOutput
from hitch.sandbox.report import OUTPUT_CHARS, CommandReport, report_running

_MAX_MESSAGE_CHARS = 2000

# How often a waiting call checks the output. The job's end wakes it at once.
_POLL_SECONDS = 0.05


class JobStatus(StrEnum):
    RUNNING = "running"
    OK = "ok"
    FAILED = "failed"
    TIMEOUT = "timeout"
    STOPPED = "stopped"
    # It could not run, or its sandbox broke.
    BLOCKED = "blocked"
    # hitch stopped while it ran.
    LOST = "lost"
    # A local agent reported it without a status.
    UNKNOWN = "unknown"


class RunnerExitCode(StrEnum):
    """Whether a test command's exit code is that of the test runner."""

    # Exit code 0 means that the tests passed.
    DECISIVE = "decisive"
    # As in `pytest | tail`: the exit code may be another program's.
    MASKED = "masked"


class JobFailure(Value):
    error: Code
    message: str
    hint: str

    @classmethod
    def of(cls, error: HitchError) -> "JobFailure":
        return cls(error=error.code, message=error.message[:_MAX_MESSAGE_CHARS], hint=error.hint)


class JobRecord(Value):
    """One thing that ran. It is stored, so a field that is added needs a default."""

    id: str
    workspace: str
    # The grant that ran it, or the owner. None in an agent's report, and in a record of format 1.
    grant_id: str | None = None
    command: str
    # From the workspace's root.
    cwd: str = "."
    project: str = "."
    # The name and the id of the draft that it ran in.
    draft: str | None = None
    draft_id: str | None = None
    started_ns: int
    ended_ns: int | None = None
    status: JobStatus = JobStatus.RUNNING
    # None for a command that runs no tests.
    testing: RunnerExitCode | None = None
    # The test runner's own summary.
    tests: str | None = None
    changed_files: int = 0
    output_bytes: int = 0
    notes: str | None = None
    # For work that a local agent did, and reported.
    reported_by: str | None = None
    task_id: str | None = None
    iteration: int | None = None
    report: CommandReport | None = None
    failure: JobFailure | None = None
    # What the job's `on_finish` step returned or raised.
    sequel: dict[str, Any] | None = None

    @property
    def change_id(self) -> str | None:
        return self.report.change_id if self.report else None

    @property
    def is_shared(self) -> bool:
        """A local agent's report is for every client of the workspace."""
        return self.reported_by is not None

    def is_visible(self, workspace_id: str, identity: Identity) -> bool:
        return self.workspace == workspace_id and (self.is_shared or identity.owns(self.grant_id))


class Job:
    """A command that is queued, running or ended, with its output and its controls."""

    def __init__(
        self,
        record: JobRecord,
        output: CommandOutput,
        controls: ProcessControls,
        call_digest: str | None = None,
    ) -> None:
        self.record = record
        self.output = output
        self.controls = controls
        # The digest of the call that started it, for as long as the same call may join it.
        self.call_digest = call_digest
        self.is_queued = self.is_running
        # The furthest offset that a reply has reached.
        self.sent_offset = 0
        self._lock = threading.Lock()
        self._wakers: set[Callable[[], object]] = set()

    @property
    def id(self) -> str:
        return self.record.id

    @property
    def is_running(self) -> bool:
        return self.record.status is JobStatus.RUNNING

    @property
    def current_record(self) -> JobRecord:
        return self.record.model_copy(update={"output_bytes": self.output.transcript.size})

    def end(self, record: JobRecord) -> None:
        with self._lock:
            self.record, self.controls = record, ProcessControls()
            for wake in self._wakers:
                wake()

    async def wait(self, deadline: float, is_enough: Callable[[], bool] = lambda: False) -> None:
        """Waits until the job ends, `is_enough`, or the monotonic clock reaches `deadline`."""
        loop, ended = asyncio.get_running_loop(), asyncio.Event()

        def wake() -> None:
            loop.call_soon_threadsafe(ended.set)

        with self._lock:
            self._wakers.add(wake)
        try:
            while self.is_running and not is_enough() and (left := deadline - time.monotonic()) > 0:
                with suppress(TimeoutError):
                    async with asyncio.timeout(min(left, _POLL_SECONDS)):
                        await ended.wait()
        finally:
            with self._lock:
                self._wakers.remove(wake)


class JobResult(CommandReport):
    job_id: str
    # Where the output that this reply has not reached begins.
    next_offset: int
    has_more: bool
    joined: Omissible[bool] = None
    draft: Omissible[str] = None
    sequel: Omissible[dict[str, Any]] = None


def job_result(job: Job, offset: int | None = None, joined: bool = False) -> JobResult:
    """Returns the job with one page of its output; with no `offset`, with the start and end."""
    # The record is read first, so that a job that is reported as exited has all its output.
    record = job.record
    if failure := record.failure:
        raise HitchError(failure.error, failure.message, failure.hint)
    with job.output.lock:
        size = end = job.output.transcript.size
        report = record.report or report_running(job.output, _elapsed_ms(record))
        if offset is not None:
            page = job.output.transcript.page(offset, OUTPUT_CHARS)
            end, dropped = page.end, max(page.start - offset, 0)
            shown = {"stdout": page.stdout, "stderr": page.stderr, "dropped_bytes": dropped}
            report = report.model_copy(update=shown | {"truncated": dropped > 0})
    job.sent_offset = max(job.sent_offset, end)
    hints = [report.hint, *_list_hints(job, report, offset, end, size)]
    if joined:
        hints.append("This joined an identical call, so the command did not run twice.")
    return JobResult(
        **dict(report) | {"hint": " ".join(filter(None, hints)) or None},
        job_id=job.id,
        next_offset=end,
        has_more=end < size,
        joined=joined or None,
        draft=record.draft,
        sequel=record.sequel,
    )


def _elapsed_ms(record: JobRecord) -> int:
    return max(time.time_ns() - record.started_ns, 0) // 1_000_000


def _list_hints(
    job: Job, report: CommandReport, offset: int | None, end: int, size: int
) -> Iterator[str]:
    if report.truncated and offset is None:
        yield "read_job with offset=0 pages through the output."
    if report.status == "running":
        if job.is_queued:
            yield "It is waiting for its turn."
        elif job.controls.slot is None:
            yield "It has not started yet: its sandbox is being prepared."
        else:
            yield "It is still running."
        if job.controls.is_open:
            yield "Its stdin is open: control_job can write to it, or close it."
    if report.status == "running" or end < size:
        yield f"Call read_job with offset={end} for the rest."
