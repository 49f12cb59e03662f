"""What ran in a workspace, as the model is told. Nothing here runs anything."""

from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from itertools import accumulate
from typing import Literal, TypeVar

from hitch import replies
from hitch.errors import HitchError
from hitch.sandbox.jobs.execution import Execution, Status, Testing
from hitch.sandbox.jobs.freshness import changed_since
from hitch.sandbox.jobs.job import Job
from hitch.sandbox.output import Stream
from hitch.sandbox.report import OUTPUT_CHARS
from hitch.values import Omissible, Value
from hitch.workspace.changes.journal import Journal
from hitch.workspace.registry import Workspace

CHANGED_NAMED = 10
_PATH_CHARS = 300


class Entry(Value):
    command: str
    exit_code: int | None
    # Of its start.
    timestamp: str
    task_id: str | None
    iteration: int | None
    # The local agent whose word this is. Absent from what hitch ran itself.
    reported_by: Omissible[str]


class Record(Entry):
    job_id: str
    cwd: str
    changed_files: int
    change_id: str | None
    tests: str | None
    exit_status: Status
    notes: Omissible[str]
    output_available: bool
    output_id: str | None


class Summary(Value):
    records: list[Record]
    has_more: bool


class NoTests(Value):
    available: Literal[False] = False
    message: str = (
        "No test command of yours is on record in this workspace. Run one with run_command."
    )


class Tests(Record):
    available: Literal[True] = True
    stale: bool
    changed_since: list[str]
    message: Omissible[str]


class Item(Entry):
    id: str
    readable: bool
    status: Literal["readable", "lost"]
    truncated: bool
    size_bytes: int


class Listing(Value):
    action: Literal["list"] = "list"
    items: list[Item]
    has_more: bool


class Text(Entry):
    action: Literal["read"] = "read"
    id: str
    truncated: bool
    text: str
    hint: Omissible[str]


def summary(runs: list[Execution], limit: int) -> Summary:
    records = _fitting(map(_record, runs[:limit]))
    return Summary(records=records, has_more=len(records) < len(runs))


def tests(workspace: Workspace, journal: Journal, run: Execution) -> Tests:
    changed, record = changed_since(workspace, journal, run), _record(run)
    if run.testing is Testing.MASKED and run.status is Status.OK:
        record = record.model_copy(update={"exit_status": Status.UNKNOWN})
    return Tests(
        **dict(record),
        stale=bool(changed),
        changed_since=[replies.head(path, _PATH_CHARS) for path in changed[:CHANGED_NAMED]],
        message=" ".join(_doubts(run, changed)) or None,
    )


def listing(runs: list[Execution], limit: int) -> Listing:
    items = _fitting(map(_item, runs[:limit]))
    return Listing(items=items, has_more=len(items) < len(runs))


def text(job: Job) -> Text:
    """Both streams as they came, the start and the end."""
    run, stream = job.execution, Stream()
    if run.status is Status.LOST and run.failure:
        raise HitchError(run.failure.error, run.failure.message, run.failure.hint)
    with job.output.lock:
        stream.add(job.output.transcript.kept())
        stream.size = job.output.transcript.size
    excerpt = stream.excerpt(OUTPUT_CHARS)
    hint = "read_job with this id and offset=0 pages through the output."
    return Text(
        **dict(_entry(run)),
        id=run.id,
        truncated=excerpt.dropped_bytes > 0,
        text=excerpt.text,
        hint=hint if excerpt.dropped_bytes else None,
    )


def _doubts(run: Execution, changed: list[str]) -> Iterator[str]:
    if run.reported_by:
        yield f"{run.reported_by} reported this. hitch did not see it run."
    if run.status is Status.RUNNING:
        yield "It is still running: see read_job."
    if run.testing is Testing.MASKED:
        yield "The exit code may be that of another command in the script, so read the output."
    if changed:
        yield f"Paths changed since it began: {len(changed)}. Run it again before relying on it."


def _entry(run: Execution) -> Entry:
    started = datetime.fromtimestamp(run.started_ns / 1e9, UTC)
    return Entry(
        command=run.command,
        exit_code=run.report.exit_code if run.report else None,
        timestamp=started.isoformat(timespec="seconds").replace("+00:00", "Z"),
        task_id=run.task_id,
        iteration=run.iteration,
        reported_by=run.reported_by,
    )


def _record(run: Execution) -> Record:
    is_kept = run.status is not Status.LOST
    return Record(
        **dict(_entry(run)),
        job_id=run.id,
        cwd=replies.head(run.cwd, _PATH_CHARS),
        changed_files=run.changed_files,
        change_id=run.change_id,
        tests=run.tests,
        exit_status=run.status,
        notes=run.failure.message if run.failure else run.notes,
        output_available=is_kept,
        output_id=run.id if is_kept else None,
    )


def _item(run: Execution) -> Item:
    return Item(
        **dict(_entry(run)),
        id=run.id,
        readable=run.status is not Status.LOST,
        status="lost" if run.status is Status.LOST else "readable",
        truncated=bool(run.report and run.report.truncated),
        size_bytes=run.output_bytes,
    )


_Entry = TypeVar("_Entry", bound=Entry)


def _fitting(entries: Iterable[_Entry]) -> list[_Entry]:
    every = list(entries)
    spent = accumulate(replies.cost(str(entry.model_dump())) for entry in every)
    return every[: sum(total <= replies.CONTENT_CHARS for total in spent)]
