"""What a client asks for, and all that can be found wrong with it before anything runs."""

import json
import secrets
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from hitch.approvals.deciding import require_permitted
from hitch.audit.entries import now
from hitch.errors import Code, HitchError
from hitch.tools import nesting
from hitch.tools.tool import Arguments, Call, Tool
from hitch.toolsets.flow import references, remote
from hitch.toolsets.flow.flow import Heading, Step

MAX_STEPS = 512
# Of all the steps' inputs together, as JSON.
MAX_INPUT_BYTES = 1024 * 1024
MAX_METADATA_BYTES = 2000

Name = Annotated[str, Field(pattern=r"^[A-Za-z0-9_-]{1,64}$")]

# Stands for a reference while an input is validated.
_UNKNOWN = "\x00unknown"


class Wish(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    id: Name
    capability: str = Field(max_length=64, description="A capability, or a tool of hitch")
    input: dict[str, Any] = Field(default_factory=dict)
    depends_on: list[Name] = Field(default_factory=list, max_length=MAX_STEPS)
    max_attempts: int = Field(1, ge=1, le=20)


class Order(Arguments):
    steps: list[Wish] = Field(min_length=1, max_length=MAX_STEPS)
    goal: str = Field("", max_length=500)
    concurrency: int = Field(4, ge=1, le=32)
    id: Name | None = None
    metadata: dict[str, Any] = Field(default_factory=dict)


@dataclass(frozen=True)
class Plan:
    heading: Heading
    steps: Sequence[Step]
    # By step, as JSON.
    inputs: Mapping[str, str]


def planned(call: Call, order: Order) -> Plan:
    steps, inputs = [], {}
    for wish in order.steps:
        with _about(f"Step {wish.id}"):
            if wish.id in inputs:
                raise _invalid("Its id is repeated.", "Give each step its own.")
            inputs[wish.id] = _encoded(wish.input)
            steps.append(_step(call, wish))
    if sum(map(len, inputs.values())) > MAX_INPUT_BYTES:
        message = f"The inputs hold more than {MAX_INPUT_BYTES:,} bytes."
        raise HitchError(Code.TOO_LARGE, message, "Divide the flow.")
    with _about("metadata"):
        if len(_encoded(order.metadata)) > MAX_METADATA_BYTES:
            message = f"It holds more than {MAX_METADATA_BYTES:,} bytes."
            raise HitchError(Code.TOO_LARGE, message, "Shorten it.")
    _require_order(steps)
    heading = Heading(
        id=order.id or f"flow_{secrets.token_hex(6)}",
        goal=order.goal,
        concurrency=order.concurrency,
        metadata=order.metadata,
        created_at=now(),
    )
    return Plan(heading, steps, inputs)


def _step(call: Call, wish: Wish) -> Step:
    settings, own = call.services.settings, call.workspace
    tool = nesting.find(settings, wish.capability)
    require_permitted(settings.policy, tool.name)
    if wish.input.get("workspace") not in (None, own.id, own.name):
        raise _invalid(f"A flow stays in the workspace {own.name}.", "Leave `workspace` out.")
    needs = dict.fromkeys([*wish.depends_on, *references.sources(wish.input)])
    _require_plausible(tool, references.filled(wish.input, lambda _: _UNKNOWN))
    return Step(
        id=wish.id,
        capability=tool.name,
        scope=remote.scope_to_see(tool, wish.input),
        depends_on=tuple(needs),
        max_attempts=wish.max_attempts,
    )


def _require_plausible(tool: Tool, untrusted: Mapping[str, Any]) -> None:
    """Refuses what is wrong whatever the references will bring."""
    try:
        tool.arguments.model_validate({k: v for k, v in untrusted.items() if v is not None})
    except ValidationError as error:
        for problem in error.errors():
            is_of_form = problem["type"] in ("missing", "extra_forbidden")
            if is_of_form or json.dumps(_UNKNOWN) not in json.dumps(problem["input"], default=str):
                place = ".".join(map(str, problem["loc"])) or "input"
                hint = f"{tool.name} takes: {', '.join(tool.arguments.model_fields)}."
                raise _invalid(f"{place}: {problem['msg']}", hint) from error


def _require_order(steps: Sequence[Step]) -> None:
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


def _encoded(untrusted: object) -> str:
    references.require_shallow(untrusted)
    try:
        # Encoding is what finds half a surrogate pair.
        json.dumps(untrusted, ensure_ascii=False, allow_nan=False).encode()
    except ValueError as error:
        raise _invalid("It holds NaN or half a surrogate pair.", "Send valid JSON.") from error
    return json.dumps(untrusted)


@contextmanager
def _about(subject: str) -> Iterator[None]:
    try:
        yield
    except HitchError as error:
        raise HitchError(error.code, f"{subject}: {error.message}", error.hint) from error


def _invalid(message: str, hint: str) -> HitchError:
    return HitchError(Code.INVALID_ARGUMENTS, message, hint)
