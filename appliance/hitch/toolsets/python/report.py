"""What the model is told about a cell."""

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any, Literal

from pydantic_core import from_json

from hitch import replies
from hitch.sandbox.output import Output
from hitch.sandbox.process import Ending, Limit
from hitch.sandbox.report import Withheld, report
from hitch.sandbox.requests import Request
from hitch.sandbox.transaction import Finished
from hitch.sandbox.transcript import Source
from hitch.toolsets.python.calls import Calls, Made
from hitch.toolsets.python.messages import Message
from hitch.values import Value
from hitch.workspace.changes.history import Changed

RESULT_CHARS = 8_000
ERROR_CHARS = 2_000
CALLS_LISTED = 12
# A result that nests deeper is given as text: some clients' parsers stop not far below.
_MAX_DEPTH = 32


class Usage(Value):
    duration_ms: int
    calls: int
    max_calls: int


class Ran(Value):
    # With the last two, the session is gone.
    status: Literal["ok", "error", "timeout", "died"]
    # 1 in a session that has just begun.
    cell: int
    result: Any
    stdout: str = ""
    stderr: str = ""
    error: str | None
    truncated: bool
    calls: list[Made]
    usage: Usage
    changes: list[Changed]
    withheld: list[Withheld]
    change_id: str | None
    hint: str | None


def ran(
    request: Request,
    calls: Calls,
    number: int,
    end: Message | Ending,
    output: Output,
    finished: Finished,
) -> Ran:
    """`end` is the kernel's last word, or how it ended without one."""
    untrusted = end if isinstance(end, Message) else Message(kind="done")
    error = untrusted.error and _shortened(untrusted.error)
    result, is_cut = _result(untrusted.result)
    # As of a command whose output is the traceback: that is where a missing package shows.
    traceback = Output()
    traceback.add(Source.STDERR, (error or "").encode())
    if finished.ending.limit is Limit.TIME:
        finished = replace(finished, ending=Ending(None))
    landed = report(request, traceback, finished)
    hints = [*_hints(end, finished, calls, is_cut), landed.hint]
    if number > 1 and "ModuleNotFoundError" in (error or ""):
        hints.append("Packages built since this session began need reset_session=true.")
    rest = Ran(
        status=_status(end),
        cell=number,
        result=result,
        error=error,
        truncated=is_cut,
        calls=calls.made[-CALLS_LISTED:],
        usage=Usage(
            duration_ms=finished.duration_ms, calls=len(calls.made), max_calls=calls.budget
        ),
        changes=landed.changes,
        withheld=landed.withheld,
        change_id=landed.change_id,
        hint=" ".join(filter(None, hints)) or None,
    )
    stdout, stderr = output.excerpts(replies.CONTENT_CHARS - len(_compact(rest.model_dump())))
    shown: dict[str, Any] = {"stdout": stdout.text, "stderr": stderr.text}
    if stdout.dropped_bytes or stderr.dropped_bytes:
        hint = f"{rest.hint or ''} The output is cut: print less at once.".lstrip()
        shown |= {"truncated": True, "hint": hint}
    return rest.model_copy(update=shown)


def _status(end: Message | Ending) -> Literal["ok", "error", "timeout", "died"]:
    if isinstance(end, Message):
        return "error" if end.error else "ok"
    return "timeout" if end.limit is Limit.TIME else "died"


def _result(untrusted: str) -> tuple[Any, bool]:
    """The value, or else the start of its text."""
    with suppress(ValueError):
        value = from_json(untrusted[: 2 * RESULT_CHARS])
        if len(_compact(value)) <= RESULT_CHARS and _depth(value) <= _MAX_DEPTH:
            return value, False
    return replies.head(untrusted, RESULT_CHARS), True


def _compact(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, allow_nan=False, separators=(",", ":"))


def _depth(value: object) -> int:
    if isinstance(value, dict):
        value = list(value.values())
    return 1 + max(map(_depth, value), default=0) if isinstance(value, list) else 0


def _shortened(untrusted: str) -> str:
    if replies.cost(untrusted) <= ERROR_CHARS:
        return untrusted
    half = ERROR_CHARS // 2
    return f"{replies.head(untrusted, half)}\n[...]\n{replies.tail(untrusted, half)}"


def _hints(end: Message | Ending, finished: Finished, calls: Calls, is_cut: bool) -> Iterator[str]:
    if isinstance(end, Ending):
        if end.limit is Limit.TIME:
            yield f"It was killed after {finished.duration_ms} ms. For long work, use run_command."
        elif end.exit_code is not None:
            yield f"Python ended with exit code {end.exit_code}."
        yield "The session is gone, and the next cell starts an empty one."
    if is_cut:
        yield "The result is too large, so this is the start of its JSON. Ask for a part."
    if len(calls.made) > CALLS_LISTED:
        yield f"Only the last {CALLS_LISTED} calls are listed."
