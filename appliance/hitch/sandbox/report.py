"""What the model is told about a command."""

from collections.abc import Iterator, Sequence
from typing import Literal, TypeVar

from hitch import replies
from hitch.sandbox.output import Output
from hitch.sandbox.process import Limit
from hitch.sandbox.requests import Request
from hitch.sandbox.sorting import Reason
from hitch.sandbox.transaction import Finished
from hitch.values import Value
from hitch.workspace.changes.steps import Step
from hitch.workspace.root import Kind

OUTPUT_CHARS = 16_000
LIST_CHARS = 2_800


class Changed(Value):
    path: str
    action: Literal["create", "update", "delete"]


class Withheld(Value):
    path: str
    reason: str


class Report(Value):
    status: Literal["exited"]
    exit_code: int | None
    timed_out: bool
    duration_ms: int
    stdout: str
    stderr: str
    truncated: bool
    dropped_bytes: int
    changes: list[Changed]
    withheld: list[Withheld]
    change_id: str | None
    limit: str | None
    hint: str | None


def report(request: Request, output: Output, finished: Finished) -> Report:
    stdout, stderr = output.excerpts(OUTPUT_CHARS)
    record, limit = finished.landing.record, finished.ending.limit
    changes = changed(record.steps if record else ())
    withheld = [Withheld(path=p, reason=r) for p, r in sorted(finished.landing.withheld.items())]
    hints = list(_hints(request, finished))
    if len(first(changes)) < len(changes) or len(first(withheld)) < len(withheld):
        hints.append(f"The lists are cut: {len(changes)} changes, {len(withheld)} withheld.")
    return Report(
        status="exited",
        exit_code=finished.ending.exit_code,
        timed_out=limit is Limit.TIME,
        duration_ms=finished.duration_ms,
        stdout=stdout.text,
        stderr=stderr.text,
        truncated=bool(stdout.dropped_bytes or stderr.dropped_bytes),
        dropped_bytes=stdout.dropped_bytes + stderr.dropped_bytes,
        changes=first(changes),
        withheld=first(withheld),
        change_id=record.id if record else None,
        limit=limit,
        hint=" ".join(hints) or None,
    )


def changed(steps: Sequence[Step]) -> list[Changed]:
    """A folder is listed only when nothing in it is."""
    implied = {step.parts[:-1] for step in steps}
    return [
        Changed(path=step.path, action=_action(step))
        for step in sorted(steps, key=lambda step: step.parts)
        if step.parts not in implied
    ]


_Item = TypeVar("_Item", bound=Changed | Withheld)


def first(items: list[_Item]) -> list[_Item]:
    spent = 0
    for count, item in enumerate(items):
        if (spent := spent + replies.cost(item.path) + 46) > LIST_CHARS:
            return items[:count]
    return items


def _action(step: Step) -> Literal["create", "update", "delete"]:
    if step.after.kind is Kind.MISSING:
        return "delete"
    return "create" if step.before.kind is Kind.MISSING else "update"


def _hints(request: Request, finished: Finished) -> Iterator[str]:
    limit = finished.ending.limit
    if limit is Limit.TIME:
        yield f"It was killed after timeout_ms={request.timeout_ms}."
    elif limit:
        value = getattr(request.workspace.policy.sandbox, limit)
        yield f"It hit the limit sandbox.{limit}={value}, which only the owner can raise."
    if Reason.CONFLICT in finished.landing.withheld.values():
        yield "A file that someone else changed meanwhile was left as they made it."
    if finished.is_output_lost:
        yield "Build output outgrew sandbox.disk_mb or the disk, so the next build starts afresh."
    if any("/.git/" in f"/{path}" for path in finished.landing.withheld):
        yield "A command's repository is a stand-in, and changes to it are lost. Use git_commit."
    hidden = [path for path in finished.survey.denied if not f"/{path}".endswith("/.git")]
    if finished.ending.exit_code and hidden:
        yield f"Policy hides {len(hidden)} of this project's files from commands."
