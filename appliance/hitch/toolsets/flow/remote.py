"""A step that calls another machine's tool. A command there counts as one here does."""

from collections.abc import Callable, Mapping
from typing import Any

from hitch.errors import Code, HitchError
from hitch.scopes import Scope
from hitch.tools.dispatch import BY_NAME
from hitch.tools.nesting import nested
from hitch.tools.outcome import Outcome
from hitch.tools.tool import Call, Tool
from hitch.toolsets.flow.endings import JOB_TOOLS, Ending
from hitch.toolsets.flow.flow import State

RELAY = "machine_call"
# Each look is a call on record, and a cancellation is noticed between two.
_LOOK: tuple[str, dict[str, Any]] = ("read_job", {"wait_ms": 10_000})
_STOP: tuple[str, dict[str, Any]] = ("control_job", {"action": "stop"})


def scope_to_see(tool: Tool, untrusted_input: Mapping[str, Any]) -> Scope:
    if tool.name != RELAY:
        return tool.scope
    # A reference, or a capability, could stand for anything.
    there = BY_NAME.get(str(untrusted_input.get("tool")))
    return there.scope if isinstance(there, Tool) else Scope.RUN


def has_job(tool: Tool, outcome: Outcome) -> bool:
    is_command = tool.name == RELAY and outcome.data["tool"] in JOB_TOOLS
    return is_command and "jobId" in outcome.data.get("result", {})


async def followed(
    call: Call, arguments: Mapping[str, Any], outcome: Outcome, is_halted: Callable[[], bool]
) -> Ending:
    untrusted = outcome.data["result"]
    job = {"job_id": untrusted["jobId"]}
    job["workspace"] = (arguments.get("arguments") or {}).get("workspace")
    while untrusted.get("status") == "running":
        name, more = _STOP if (is_last := is_halted()) else _LOOK
        asked = {"machine": arguments["machine"], "tool": name, "arguments": job | more}
        outcome = await nested(call, RELAY, asked)
        untrusted = outcome.data.get("result")
        if untrusted is None or (is_last and untrusted.get("status") == "running"):
            why = outcome.data.get("message", "")
            message = f"The end of its job on {arguments['machine']} was not seen. {why}".strip()
            error = HitchError(Code.JOB_LOST, message, "It may have taken effect, or still run.")
            return Ending.of(State.UNCERTAIN, error)
    if untrusted.get("exitCode", 0) == 0:
        return Ending(State.SUCCEEDED, output=outcome.text)
    if untrusted.get("stopped") and is_halted():
        return Ending(State.WAITING, output=outcome.text)
    return Ending.of_failed_command("did not exit with 0", outcome, not untrusted.get("stopped"))
