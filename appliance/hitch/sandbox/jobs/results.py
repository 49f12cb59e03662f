"""A job as a reply shows it: so far or in the end, in brief or one page of it."""

import time
from collections.abc import Iterator
from typing import Any

from hitch.errors import HitchError
from hitch.sandbox.jobs.execution import Execution
from hitch.sandbox.jobs.job import Job
from hitch.sandbox.report import OUTPUT_CHARS, Report, unfinished
from hitch.values import Omissible


class Result(Report):
    job_id: str
    # Where the output that this reply has not reached begins.
    next_offset: int
    has_more: bool
    joined: Omissible[bool] = None
    sequel: Omissible[dict[str, Any]] = None


def result(job: Job, offset: int | None = None, joined: bool = False) -> Result:
    """With no `offset`, the start and the end of the output."""
    # First, so that the output of a job that is said to have exited is whole.
    execution = job.execution
    if failure := execution.failure:
        raise HitchError(failure.error, failure.message, failure.hint)
    with job.output.lock:
        size = end = job.output.transcript.size
        report = execution.report or unfinished(job.output, _elapsed_ms(execution))
        if offset is not None:
            page = job.output.transcript.page(offset, OUTPUT_CHARS)
            end, dropped = page.end, max(page.start - offset, 0)
            shown = {"stdout": page.stdout, "stderr": page.stderr, "dropped_bytes": dropped}
            report = report.model_copy(update=shown | {"truncated": dropped > 0})
    job.told = max(job.told, end)
    hints = [report.hint, *_hints(job, report, offset, end, size)]
    if joined:
        hints.append("This joined an identical call, so the command did not run twice.")
    return Result(
        **dict(report) | {"hint": " ".join(filter(None, hints)) or None},
        job_id=job.id,
        next_offset=end,
        has_more=end < size,
        joined=joined or None,
        sequel=execution.sequel,
    )


def _elapsed_ms(execution: Execution) -> int:
    return max(time.time_ns() - execution.started_ns, 0) // 1_000_000


def _hints(job: Job, report: Report, offset: int | None, end: int, size: int) -> Iterator[str]:
    if report.truncated and offset is None:
        yield "read_job with offset=0 pages through the output."
    if report.status == "running":
        yield "It is waiting for its turn." if job.is_queued else "It is still running."
        if job.controls.is_open:
            yield "Its stdin is open: control_job can write to it, or close it."
    if report.status == "running" or end < size:
        yield f"Call read_job with offset={end} for the rest."
