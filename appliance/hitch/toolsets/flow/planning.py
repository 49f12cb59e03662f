"""Validates a new flow before anything runs, and resolves references between its steps.

An input refers to an earlier output with {"$from": "step.key.0"}. Strings are never searched for
references.
"""

import json
import secrets
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from hitch.audit.records import now_ms
from hitch.common.errors import Code, HitchError
from hitch.gate.approvals.decisions import require_permitted
from hitch.tools import pipeline
from hitch.tools.framework.tool import Arguments, Call, Tool
from hitch.toolsets.flow import remote
from hitch.toolsets.flow.model import FlowHeader, FlowStep

FROM = "$from"
LITERAL = "$literal"
MAX_DEPTH = 32
MAX_REFERENCE_CHARS = 256
# For one step. Each reference may expand to a whole output.
MAX_REFERENCES = 64

_REFERENCE_HINT = (
    f'Write {{"{FROM}": "STEP.key.0"}} with no other key, '
    f'or {{"{LITERAL}": VALUE}} for a value that only looks like a reference.'
)

MAX_STEPS = 512
# For the inputs of all steps together, as JSON.
MAX_INPUT_BYTES = 1024 * 1024
MAX_METADATA_BYTES = 2000

Name = Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]{1,64}$")]

# Replaces a reference while an input is validated.
_PLACEHOLDER = "\x00unknown"


class StepDefinition(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    id: Name
    capability: str = Field(max_length=64, description="A capability, or a tool of hitch")
    input: dict[str, Any] = Field(default_factory=dict)
    depends_on: list[Name] = Field(default_factory=list, max_length=MAX_STEPS)
    max_attempts: int = Field(1, ge=1, le=20)


class FlowCreateArguments(Arguments):
    steps: list[StepDefinition] = Field(min_length=1, max_length=MAX_STEPS)
    goal: str = Field("", max_length=500)
    concurrency: int = Field(4, ge=1, le=32)
    id: Name | None = None
    metadata: dict[str, Any] = Field(default_factory=dict)


@dataclass(frozen=True)
class FlowPlan:
    heading: FlowHeader
    steps: Sequence[FlowStep]
    # Each step's input as JSON, by the step's id.
    inputs: Mapping[str, str]


def plan_flow(call: Call, arguments: FlowCreateArguments) -> FlowPlan:
    """Returns the flow to store, or raises the first fault that can be found without running it."""
    steps, inputs = [], {}
    for definition in arguments.steps:
        with _prefix_errors(f"Step {definition.id}"):
            if definition.id in inputs:
                raise _invalid("Its id is repeated.", "Give each step its own.")
            inputs[definition.id] = _encode_json(definition.input)
            steps.append(_plan_step(call, definition))
    if sum(map(len, inputs.values())) > MAX_INPUT_BYTES:
        message = f"The inputs hold more than {MAX_INPUT_BYTES:,} bytes."
        raise HitchError(Code.TOO_LARGE, message, "Divide the flow.")
    with _prefix_errors("metadata"):
        if len(_encode_json(arguments.metadata)) > MAX_METADATA_BYTES:
            message = f"It holds more than {MAX_METADATA_BYTES:,} bytes."
            raise HitchError(Code.TOO_LARGE, message, "Shorten it.")
    _validate_graph(steps)
    header = FlowHeader(
        id=arguments.id or f"flow_{secrets.token_hex(6)}",
        goal=arguments.goal,
        concurrency=arguments.concurrency,
        metadata=arguments.metadata,
        created_at=now_ms(),
    )
    return FlowPlan(header, steps, inputs)


def fill_references(
    untrusted: Mapping[str, Any], value_of: Callable[[str], object]
) -> dict[str, Any]:
    """Replaces each reference with `value_of(reference)`.

    What is filled in is not searched again, so an output cannot pose as a reference.
    """

    def fill(value: object) -> object:
        if isinstance(value, list):
            return [fill(each) for each in value]
        if not isinstance(value, dict):
            return value
        if value.keys() == {LITERAL}:
            return value[LITERAL]
        if FROM in value or LITERAL in value:
            return value_of(_parse_reference(value))
        return {key: fill(each) for key, each in value.items()}

    return {name: fill(value) for name, value in untrusted.items()}


def find_referenced_steps(untrusted: Mapping[str, Any]) -> list[str]:
    """Returns the ids of the steps that an input refers to."""
    found: list[str] = []
    fill_references(untrusted, found.append)
    if len(found) > MAX_REFERENCES:
        message = f"It has more than {MAX_REFERENCES} references."
        raise HitchError(Code.TOO_LARGE, message, "Divide the step.")
    return list(dict.fromkeys(reference.partition(".")[0] for reference in found))


def resolve_reference(reference: str, outputs: Mapping[str, Any]) -> object:
    reached, *keys = reference.split(".")
    value = outputs[reached]
    for key in keys:
        if isinstance(value, list):
            inside = {str(index): each for index, each in enumerate(value)}
            available = f"{reached} is a list of {len(value)}, counted from 0."
        else:
            inside = value if isinstance(value, dict) else {}
            available = f"{reached} has: {', '.join(inside)[:400] or 'no keys'}."
        if key not in inside:
            raise HitchError(Code.NOT_FOUND, f"The reference {reference} leads nowhere.", available)
        reached, value = f"{reached}.{key}", inside[key]
    if value is None:
        # A tool would take null for "not given", and act on its default.
        message = f"The reference {reference} leads to null."
        raise HitchError(Code.NOT_FOUND, message, "flow_get with `step` shows an output.")
    return value


def _require_shallow(untrusted: object, depth: int = 0) -> None:
    if depth > MAX_DEPTH:
        raise HitchError(Code.TOO_LARGE, f"It is over {MAX_DEPTH} levels deep.", "Flatten it.")
    if isinstance(untrusted, dict | list):
        for each in untrusted.values() if isinstance(untrusted, dict) else untrusted:
            _require_shallow(each, depth + 1)


def _parse_reference(untrusted: dict[str, Any]) -> str:
    text = untrusted.get(FROM)
    if len(untrusted) > 1 or not isinstance(text, str) or len(text) > MAX_REFERENCE_CHARS:
        raise HitchError(Code.INVALID_ARGUMENTS, "A reference is malformed.", _REFERENCE_HINT)
    return text


def _plan_step(call: Call, definition: StepDefinition) -> FlowStep:
    settings, workspace = call.services.settings, call.workspace
    tool = pipeline.find_nestable_tool(settings, definition.capability)
    require_permitted(settings.policy, tool.name)
    if definition.input.get("workspace") not in (None, workspace.id, workspace.name):
        raise _invalid(f"A flow stays in the workspace {workspace.name}.", "Leave `workspace` out.")
    needs = dict.fromkeys([*definition.depends_on, *find_referenced_steps(definition.input)])
    _validate_input(tool, fill_references(definition.input, lambda _: _PLACEHOLDER))
    return FlowStep(
        id=definition.id,
        capability=tool.name,
        scope=remote.scope_to_read(tool, definition.input),
        depends_on=tuple(needs),
        max_attempts=definition.max_attempts,
    )


def _validate_input(tool: Tool, untrusted: Mapping[str, Any]) -> None:
    """Refuses an input that is wrong whatever its references will resolve to."""
    try:
        tool.arguments.model_validate({k: v for k, v in untrusted.items() if v is not None})
    except ValidationError as error:
        for problem in error.errors():
            is_structural = problem["type"] in ("missing", "extra_forbidden")
            has_reference = json.dumps(_PLACEHOLDER) in json.dumps(problem["input"], default=str)
            if is_structural or not has_reference:
                location = ".".join(map(str, problem["loc"])) or "input"
                hint = f"{tool.name} takes: {', '.join(tool.arguments.model_fields)}."
                raise _invalid(f"{location}: {problem['msg']}", hint) from error


def _validate_graph(steps: Sequence[FlowStep]) -> None:
    graph = {step.id: step.depends_on for step in steps}
    for step in steps:
        if unknown := [name for name in step.depends_on if name not in graph]:
            message = f"Step {step.id}: It needs {unknown[0]!r}, and no step has that id."
            raise _invalid(message, "depends_on and $from name steps of the same flow.")
    try:
        TopologicalSorter(graph).prepare()
    except CycleError as error:
        message = f"These steps wait for each other: {' -> '.join(error.args[1])}."
        raise _invalid(message, "Break the cycle. A reference is a dependency too.") from error


def _encode_json(untrusted: object) -> str:
    _require_shallow(untrusted)
    try:
        # encode() raises on half a surrogate pair.
        json.dumps(untrusted, ensure_ascii=False, allow_nan=False).encode()
    except ValueError as error:
        raise _invalid("It holds NaN or half a surrogate pair.", "Send valid JSON.") from error
    return json.dumps(untrusted)


@contextmanager
def _prefix_errors(subject: str) -> Iterator[None]:
    try:
        yield
    except HitchError as error:
        raise HitchError(error.code, f"{subject}: {error.message}", error.hint) from error


def _invalid(message: str, hint: str) -> HitchError:
    return HitchError(Code.INVALID_ARGUMENTS, message, hint)
