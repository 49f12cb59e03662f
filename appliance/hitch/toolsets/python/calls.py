"""The tool calls of one cell. Its allow list and its budget are kept here, outside the sandbox."""

import time
from collections.abc import Sequence
from typing import Any

from hitch.errors import Code, HitchError
from hitch.policy.schema import Tier
from hitch.tools.dispatch import record_refusal
from hitch.tools.nesting import find, nestable, nested
from hitch.tools.outcome import Outcome, failure
from hitch.tools.schemas import input_schema
from hitch.tools.tool import Call, Tool
from hitch.tools.usable import usable
from hitch.toolsets.python.messages import Message
from hitch.values import Omissible, Value

_NAME_CHARS = 64


class Made(Value):
    name: str
    duration_ms: int
    error: Omissible[str] = None
    change_id: Omissible[str] = None


class Calls:
    def __init__(self, call: Call, allow_tools: Sequence[str] | None, budget: int) -> None:
        """It blocks."""
        self.made: list[Made] = []
        self.budget = budget
        self._call = call
        self._is_overdrawn = False
        settings = call.services.settings
        if allow_tools is None:
            self._allowed = [tool for tool in nestable(settings) if _is_mild(tool)]
        else:
            self._allowed = [find(settings, name) for name in allow_tools]
        self._names = [tool.name for tool in usable(call.services, call.caller, self._allowed)]

    async def answer(self, untrusted: Message) -> dict[str, Any]:
        name = untrusted.name[:_NAME_CHARS]
        try:
            if untrusted.kind == "describe":
                return {"isError": False, "data": self._described(name)}
            outcome = await self._outcome(name, untrusted.arguments)
        except HitchError as error:
            outcome = failure(error)
        return {"isError": outcome.is_error, "data": outcome.data}

    async def _outcome(self, name: str, untrusted: dict[str, Any]) -> Outcome:
        if len(self.made) >= self.budget:
            message = f"The cell has made its max_calls={self.budget} calls."
            error = HitchError(Code.TOO_LARGE, message, "Go on in another cell, or raise it.")
            # Only the first is on record, or a loop could fill the audit trail.
            was_overdrawn, self._is_overdrawn = self._is_overdrawn, True
            return failure(error) if was_overdrawn else self._refused(name, error)
        started = time.monotonic()
        # What stands if the cell's time runs out meanwhile.
        self.made.append(Made(name=name, duration_ms=0, error=Code.INTERRUPTED))
        try:
            self._require_allowed(name)
        except HitchError as error:
            outcome = self._refused(name, error)
        else:
            outcome = await nested(self._call, name, untrusted)
        self.made[-1] = Made(
            name=name,
            duration_ms=round((time.monotonic() - started) * 1000),
            error=outcome.data["error"] if outcome.is_error else None,
            change_id=outcome.data.get("changeId"),
        )
        return outcome

    def _require_allowed(self, name: str) -> None:
        if find(self._call.services.settings, name) not in self._allowed:
            hint = "Name it in allow_tools, with the other tools that the cell calls."
            raise HitchError(Code.POLICY_DENIED, f"This cell may not call {name}.", hint)

    def _refused(self, name: str, error: HitchError) -> Outcome:
        return record_refusal(self._call.services, self._call.caller, name, error)

    def _described(self, name: str) -> dict[str, Any]:
        if not name:
            return {"tools": self._names}
        tool = find(self._call.services.settings, name)
        schema = input_schema(tool.arguments)
        return {"name": tool.name, "description": tool.description, "inputSchema": schema}


def _is_mild(tool: Tool) -> bool:
    return tool.tier is Tier.READONLY or not (tool.destructive or tool.on_host)
