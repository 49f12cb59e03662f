"""One cell of code: the kernel's messages about it, the tool calls it makes, and its report.

A cell can forge any message from the kernel. So its allow list and its call budget are enforced
here, outside the sandbox.
"""

import asyncio
import json
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from contextlib import suppress
from contextvars import Context, copy_context
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from pydantic import Field, ValidationError
from pydantic_core import from_json

from hitch.common import replies
from hitch.common.errors import Code, HitchError
from hitch.common.values import Omissible, Value
from hitch.gate.history import ChangedPath
from hitch.policy.schema import Tier
from hitch.sandbox.backend import ExitStatus, SandboxLimit
from hitch.sandbox.output import CommandOutput, StreamName
from hitch.sandbox.report import WithheldPath, report_finished
from hitch.sandbox.request import CommandRequest
from hitch.sandbox.run import CommandOutcome
from hitch.tools.capabilities import filter_usable
from hitch.tools.framework.tool import Call, Tool
from hitch.tools.framework.tool_io import ToolResult, error_result, input_schema
from hitch.tools.pipeline import (
    call_nested,
    find_nestable_tool,
    list_nestable_tools,
    record_refusal,
)

MAX_MESSAGE_BYTES = 4 * 1024 * 1024

_NAME_CHARS = 64

RESULT_CHARS = 8_000
ERROR_CHARS = 2_000
CALLS_LISTED = 12
# A result that nests deeper is given as text: some clients' parsers stop not far below.
_MAX_DEPTH = 32


class KernelMessage(Value):
    kind: Literal["ready", "call", "describe", "done"]
    cell: int = 0
    name: str = ""
    arguments: dict[str, Any] = Field(default_factory=dict)
    # JSON, perhaps cut.
    result: str = "null"
    error: str | None = None


class KernelInbox:
    """Buffers the kernel's output in bounded memory, and skips lines that are not messages."""

    def __init__(self) -> None:
        self._untrusted = bytearray()

    def add(self, untrusted: bytes) -> None:
        if len(self._untrusted) > MAX_MESSAGE_BYTES:
            self.clear()
        self._untrusted += untrusted

    def clear(self) -> None:
        self._untrusted.clear()

    def take(self) -> KernelMessage | None:
        while (end := self._untrusted.find(b"\n")) >= 0:
            line = self._untrusted[:end]
            del self._untrusted[: end + 1]
            if line.startswith(b'{"kind"'):
                with suppress(ValidationError):
                    return KernelMessage.model_validate_json(line)
        return None


class CellCallRecord(Value):
    name: str
    duration_ms: int
    error: Omissible[str] = None
    change_id: Omissible[str] = None


class CellToolCalls:
    """Answers one cell's tool calls, within its allow list and its budget."""

    def __init__(self, call: Call, allow_tools: Sequence[str] | None, budget: int) -> None:
        """Looks up the allowed tools, which blocks."""
        self.records: list[CellCallRecord] = []
        self.budget = budget
        self._call = call
        self._is_over_budget = False
        settings = call.services.settings
        if allow_tools is None:
            self._allowed = list(filter(_is_allowed_by_default, list_nestable_tools(settings)))
        else:
            self._allowed = [find_nestable_tool(settings, name) for name in allow_tools]
        usable = filter_usable(call.services, call.caller, self._allowed)
        self._names = [tool.name for tool in usable]

    async def answer(self, untrusted: KernelMessage) -> dict[str, Any]:
        name = untrusted.name[:_NAME_CHARS]
        try:
            if untrusted.kind == "describe":
                return {"isError": False, "data": self._describe(name)}
            outcome = await self._call_tool(name, untrusted.arguments)
        except HitchError as error:
            outcome = error_result(error)
        return {"isError": outcome.is_error, "data": outcome.data}

    async def _call_tool(self, name: str, untrusted: dict[str, Any]) -> ToolResult:
        if len(self.records) >= self.budget:
            message = f"The cell has made its max_calls={self.budget} calls."
            error = HitchError(Code.TOO_LARGE, message, "Go on in another cell, or raise it.")
            # Only the first such refusal is audited, or a loop could fill the audit log.
            was_over_budget, self._is_over_budget = self._is_over_budget, True
            return error_result(error) if was_over_budget else self._refuse(name, error)
        started = time.monotonic()
        # This record stays if the cell's time runs out during the call.
        self.records.append(CellCallRecord(name=name, duration_ms=0, error=Code.INTERRUPTED))
        try:
            self._require_allowed(name)
        except HitchError as error:
            outcome = self._refuse(name, error)
        else:
            outcome = await call_nested(self._call, name, untrusted)
        self.records[-1] = CellCallRecord(
            name=name,
            duration_ms=round((time.monotonic() - started) * 1000),
            error=outcome.data["error"] if outcome.is_error else None,
            change_id=outcome.data.get("changeId"),
        )
        return outcome

    def _require_allowed(self, name: str) -> None:
        if find_nestable_tool(self._call.services.settings, name) not in self._allowed:
            hint = "Name it in allow_tools, with the other tools that the cell calls."
            raise HitchError(Code.POLICY_DENIED, f"This cell may not call {name}.", hint)

    def _refuse(self, name: str, error: HitchError) -> ToolResult:
        return record_refusal(self._call.services, self._call.caller, name, error)

    def _describe(self, name: str) -> dict[str, Any]:
        if not name:
            return {"tools": self._names}
        tool = find_nestable_tool(self._call.services.settings, name)
        schema = input_schema(tool.arguments)
        return {"name": tool.name, "description": tool.description, "inputSchema": schema}


class CellUsage(Value):
    duration_ms: int
    calls: int
    max_calls: int


class CellReport(Value):
    # After a timeout or a death, the session is gone.
    status: Literal["ok", "error", "timeout", "died"]
    # 1 in a session that has just begun.
    cell: int
    result: Any
    stdout: str = ""
    stderr: str = ""
    error: str | None
    truncated: bool
    calls: list[CellCallRecord]
    usage: CellUsage
    changes: list[ChangedPath]
    withheld: list[WithheldPath]
    change_id: str | None
    hint: str | None


@dataclass(frozen=True)
class Cell:
    """One piece of code, on its way from a call to a session's thread."""

    call: Call
    request: CommandRequest
    code: str
    calls: CellToolCalls
    # The event loop on which its tool calls run.
    loop: asyncio.AbstractEventLoop
    # Attributes its changes and tool calls to this call in the audit log.
    context: Context = field(default_factory=copy_context)
    reply: Future[CellReport] = field(default_factory=Future)


def report_cell(
    request: CommandRequest,
    calls: CellToolCalls,
    number: int,
    end: KernelMessage | ExitStatus,
    output: CommandOutput,
    finished: CommandOutcome,
) -> CellReport:
    """Builds the reply. `end` is the kernel's last message, or its exit if it sent none."""
    untrusted = end if isinstance(end, KernelMessage) else KernelMessage(kind="done")
    error = untrusted.error and _shorten_error(untrusted.error)
    result, is_cut = _parse_result(untrusted.result)
    # Report it like a command that printed the traceback, which is where a missing package shows.
    traceback = CommandOutput()
    traceback.add(StreamName.STDERR, (error or "").encode())
    if finished.ending.limit is SandboxLimit.TIME:
        finished = replace(finished, ending=ExitStatus(None))
    applied = report_finished(request, traceback, finished)
    hints = [*_build_hints(end, finished, calls, is_cut), applied.hint]
    if number > 1 and "ModuleNotFoundError" in (error or ""):
        hints.append("Packages built since this session began need reset_session=true.")
    report = CellReport(
        status=_cell_status(end),
        cell=number,
        result=result,
        error=error,
        truncated=is_cut,
        calls=calls.records[-CALLS_LISTED:],
        usage=CellUsage(
            duration_ms=finished.duration_ms, calls=len(calls.records), max_calls=calls.budget
        ),
        changes=applied.changes,
        withheld=applied.withheld,
        change_id=applied.change_id,
        hint=" ".join(filter(None, hints)) or None,
    )
    stdout, stderr = output.excerpts(replies.CONTENT_CHARS - len(_compact(report.model_dump())))
    shown: dict[str, Any] = {"stdout": stdout.text, "stderr": stderr.text}
    if stdout.dropped_bytes or stderr.dropped_bytes:
        hint = f"{report.hint or ''} The output is cut: print less at once.".lstrip()
        shown |= {"truncated": True, "hint": hint}
    return report.model_copy(update=shown)


def _is_allowed_by_default(tool: Tool) -> bool:
    return tool.tier is Tier.READONLY or not (tool.destructive or tool.acts_outside)


def _cell_status(end: KernelMessage | ExitStatus) -> Literal["ok", "error", "timeout", "died"]:
    if isinstance(end, KernelMessage):
        return "error" if end.error else "ok"
    return "timeout" if end.limit is SandboxLimit.TIME else "died"


def _parse_result(untrusted: str) -> tuple[Any, bool]:
    """Returns the cell's value, or else the start of its JSON, and whether it was cut."""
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


def _shorten_error(untrusted: str) -> str:
    if replies.cost(untrusted) <= ERROR_CHARS:
        return untrusted
    half = ERROR_CHARS // 2
    return f"{replies.head(untrusted, half)}\n[...]\n{replies.tail(untrusted, half)}"


def _build_hints(
    end: KernelMessage | ExitStatus, finished: CommandOutcome, calls: CellToolCalls, is_cut: bool
) -> Iterator[str]:
    if isinstance(end, ExitStatus):
        if end.limit is SandboxLimit.TIME:
            yield f"It was killed after {finished.duration_ms} ms. For long work, use run_command."
        elif end.exit_code is not None:
            yield f"Python ended with exit code {end.exit_code}."
        yield "The session is gone, and the next cell starts an empty one."
    if is_cut:
        yield "The result is too large, so this is the start of its JSON. Ask for a part."
    if len(calls.records) > CALLS_LISTED:
        yield f"Only the last {CALLS_LISTED} calls are listed."
