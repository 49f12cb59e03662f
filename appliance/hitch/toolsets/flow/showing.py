"""A flow as a reply shows it: within the reply's size, and within the reader's scopes."""

from collections import Counter
from collections.abc import Collection
from typing import Any

from hitch import replies
from hitch.errors import Code, HitchError
from hitch.scopes import Scope
from hitch.toolsets.flow.flow import Flow, Problem, State, Status, Step
from hitch.toolsets.flow.store import Flows
from hitch.values import Omissible, Value

# Of an error's message and hint, where many steps are shown.
BRIEF_CHARS = 400

_HINTS = {
    Status.PLANNED: "flow_run starts it.",
    Status.RUNNING: "It goes on. Wait with flow_get and wait_ms; it can be resumed once it stops.",
    Status.WAITING: "Each waiting step says for what. Once that is settled, call flow_resume.",
    Status.INTERRUPTED: "flow_resume goes on with it.",
    Status.FAILED: "Once the cause is mended, flow_resume with retry_failed=true goes on with it.",
}
_IN_DOUBT = (
    "An uncertain step may have taken effect, so nothing more starts. Look at what it would have "
    "changed. flow_resume with retry_uncertain=true calls it again."
)


class Row(Value):
    id: str
    capability: str
    status: State
    attempts: Omissible[int]
    job_id: Omissible[str]
    problem: Omissible[Problem]
    output: Omissible[dict[str, Any]] = None
    # Where the output is left out, or comes in pieces.
    output_chars: Omissible[int]


class Account(Value):
    id: str
    goal: str
    status: Status
    metadata: Omissible[dict[str, Any]]
    counts: dict[str, int]
    steps: list[Row]
    # A piece of the JSON of one step's output.
    output_text: Omissible[str] = None
    next_offset: Omissible[int] = None
    hint: Omissible[str]


def account(flows: Flows, name: str, scopes: Collection[Scope], offset: int = 0) -> Account:
    flow = flows.find(name)
    frame = _frame(flow)
    room = replies.CONTENT_CHARS - _size(frame)
    steps = flow.steps[offset:]
    rows = replies.fitting((_row(step, scopes, BRIEF_CHARS) for step in steps), room)
    room -= sum(map(_size, rows))
    # What failed matters most, and then what came last.
    for index in sorted(range(len(rows)), key=lambda n: (rows[n].problem is None, -n)):
        step = steps[index]
        if 0 < step.output_chars <= room and step.scope in scopes:
            rows[index] = _with_output(rows[index], flows.output(name, step.id))
            room -= step.output_chars
    hints, has_more = [frame.hint], len(rows) < len(steps)
    if any(row.output_chars for row in rows):
        hints.append("Where there is outputChars, flow_get with `step` gives the output.")
    if has_more:
        hints.append("flow_get with offset=nextOffset gives more steps.")
    more = {"next_offset": offset + len(rows) if has_more else None}
    return frame.model_copy(
        update=more | {"steps": rows, "hint": " ".join(filter(None, hints)) or None}
    )


def step_account(
    flows: Flows, name: str, scopes: Collection[Scope], step_id: str, offset: int
) -> Account:
    flow = flows.find(name)
    step = next((each for each in flow.steps if each.id == step_id), None)
    if step is None:
        raise HitchError(Code.NOT_FOUND, f"{name} has no step {step_id}.", "See flow_get.")
    if step.scope not in scopes:
        raise HitchError(Code.INSUFFICIENT_SCOPE, _unseen(step), "The owner has to grant it.")
    row = _row(step, scopes, replies.CONTENT_CHARS)
    output = flows.output(name, step_id) if step.output_chars else None
    frame = _frame(flow).model_copy(update={"steps": [row]})
    room = replies.CONTENT_CHARS - _size(frame)
    if step.output_chars <= room:
        return frame.model_copy(update={"steps": [_with_output(row, output)]})
    text = replies.compact(output)
    piece = replies.head(text[offset:], room)
    more: dict[str, object] = {"output_text": piece}
    if (end := offset + len(piece)) < len(text):
        more |= {"next_offset": end, "hint": "Call again with offset=nextOffset for the rest."}
    return frame.model_copy(update=more)


def _frame(flow: Flow) -> Account:
    is_in_doubt = flow.status is Status.INTERRUPTED and flow.has(State.UNCERTAIN)
    return Account(
        id=flow.heading.id,
        goal=flow.heading.goal,
        status=flow.status,
        metadata=flow.heading.metadata or None,
        counts=Counter(step.status.value for step in flow.steps),
        steps=[],
        hint=_IN_DOUBT if is_in_doubt else _HINTS.get(flow.status),
    )


def _row(step: Step, scopes: Collection[Scope], chars: int) -> Row:
    if problem := step.problem:
        words = {"message": problem.message, "hint": problem.hint}
        # A message may quote a file or a command's output.
        if step.scope not in scopes:
            words = {"message": _unseen(step), "hint": "The owner has to grant it."}
        problem = problem.model_copy(update={k: replies.head(v, chars) for k, v in words.items()})
    return Row(
        id=step.id,
        capability=step.capability,
        status=step.status,
        attempts=step.attempts if step.attempts > 1 else None,
        job_id=step.job_id,
        problem=problem,
        output_chars=step.output_chars or None,
    )


def _with_output(row: Row, output: object) -> Row:
    return row.model_copy(update={"output": output, "output_chars": None})


def _unseen(step: Step) -> str:
    return f"To see how {step.id} went, this connection needs {step.scope}."


def _size(value: Value) -> int:
    return len(value.model_dump_json()) + 1
