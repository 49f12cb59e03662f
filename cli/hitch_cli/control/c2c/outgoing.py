"""What an agent may send, when, and what that does to its task."""

from dataclasses import dataclass
from typing import Self

from hitch.errors import Code, HitchError
from hitch_cli.control.c2c import notation
from hitch_cli.control.c2c.checkpoint import Checkpoint
from hitch_cli.control.c2c.notation import HEADERS, MAX_BYTES, PREFIX, Fields, State
from hitch_cli.control.c2c.phases import Phase, Waiting

AGENTS_STATES = (
    *(State.INIT, State.EXECUTING, State.EXECUTED),
    *(State.ERROR, State.HANDOFF, State.FOLLOW),
)
_LAYOUT = rf"Write it as: {PREFIX}\nSTATE: INIT\nTASK_ID: fix-login\nITERATION: 0\n\nGOAL:\n..."


@dataclass(frozen=True)
class Outgoing:
    text: str
    state: State
    # Only FOLLOW may be without these.
    task_id: str | None
    iteration: int
    fields: Fields

    @classmethod
    def read(cls, untrusted: str) -> Self:
        whole = untrusted.encode(errors="replace").decode("utf-8-sig").strip()
        text = "\n".join(line.rstrip() for line in whole.splitlines())
        if (size := len(text.encode())) > MAX_BYTES:
            hint = "Shorten it. ChatGPT reads code, diffs and recorded output by itself."
            raise _invalid(f"The message has {size} bytes, and may have {MAX_BYTES}.", hint)
        if "\0" in text:
            raise _invalid("The message has a NUL character.")
        if text.partition("\n")[0] != PREFIX:
            raise _invalid(f"The first line has to be {PREFIX}.")
        found = notation.fields(text)
        if twice := [name for name in HEADERS if found.names.count(name) > 1]:
            raise _invalid(f"{twice[0]} is given twice.")
        if found.state is None or found.state not in AGENTS_STATES:
            fault = f"{found.state} is ChatGPT's to send." if found.state else "STATE is not known."
            raise _invalid(fault, f"An agent sends {', '.join(AGENTS_STATES)}.")
        is_note = found.state is State.FOLLOW
        if found.task_id is None and not (is_note and "TASK_ID" not in found.names):
            raise _invalid("TASK_ID has to be up to 64 letters and digits, with . _ - between.")
        if found.iteration is None and not is_note:
            raise _invalid("ITERATION has to be a whole number.")
        if found.state is State.INIT and not found.section("GOAL"):
            raise _invalid("INIT needs a GOAL.")
        return cls(text, found.state, found.task_id, found.iteration or 0, found)


def require_turn(task: Checkpoint, message: Outgoing, is_followed: bool) -> None:
    """`is_followed`: the chat is the user's own, where work begins with no INIT."""
    name, phase = f"Task {task.task_id}", task.protocol_state
    if phase is Phase.DONE:
        raise _invalid(f"{name} is DONE.", "Begin another, with a new TASK_ID.")
    if message.state is State.INIT and phase:
        hint = "Go on with it (hitch_chat_info says where it stands), or choose a new TASK_ID."
        raise _invalid(f"{name} has had its INIT.", hint)
    if message.state not in (State.INIT, State.HANDOFF) and not (phase or is_followed):
        raise _invalid(f"{name} has not begun.", "Check the TASK_ID, or send INIT.")
    due = 0 if message.state is State.INIT else task.iteration
    if message.state in (State.EXECUTING, State.EXECUTED) and not task.has_work:
        if phase not in (None, Phase.BLOCKED):
            hint = "Call hitch_wait_reply. If its reply is no PLAN, send ERROR and ask for one."
            raise _invalid(f"{name} has no new PLAN to carry out.", hint)
        due += 1
    if message.iteration != due:
        hint = f"Send this {message.state} with ITERATION: {due}."
        raise _invalid(f"{name} is not at iteration {message.iteration}.", hint)


def beyond_limit(iteration: int, limit: int) -> HitchError | None:
    if iteration <= limit:
        return None
    return HitchError(
        Code.ITERATION_LIMIT,
        f"Iteration {iteration} is beyond maxIterations, which is {limit}.",
        "Stop, and tell the user. To go on, the owner raises maxIterations in the project's "
        ".c2c.json, and in any above it or in ~/.c2c.json that sets it. It counts at once.",
    )


def before_sending(task: Checkpoint, message: Outgoing) -> Checkpoint:
    """What a HANDOFF has to know even if the message never arrives."""
    if message.state is State.INIT:
        return task.but(original_goal=message.fields.section("GOAL"))
    if message.state is State.EXECUTED and task.protocol_state is not Phase.EXECUTED_LOCAL:
        result = f"({message.iteration}) {message.fields.section('RESULT') or 'carried out'}"
        return task.but(
            iteration=message.iteration,
            protocol_state=Phase.EXECUTED_LOCAL,
            completed_subtasks=f"{task.completed_subtasks} {result}",
            known_issues=message.fields.section("KNOWN_ISSUES") or task.known_issues,
            next_expected_step="",
        )
    if message.state is State.ERROR:
        return task.but(known_issues=message.fields.section("REASON") or task.known_issues)
    return task


def once_sent(task: Checkpoint, message: Outgoing) -> Checkpoint:
    match message.state, task.protocol_state:
        case State.FOLLOW, _:
            return task
        case State.EXECUTING, _:
            return task.but(
                iteration=message.iteration,
                protocol_state=Phase.EXECUTING,
                waiting_for=Waiting.NONE,
            )
        case _, Phase.EXECUTED_LOCAL | Phase.EXECUTED_SENT:
            return task.but(protocol_state=Phase.EXECUTED_SENT, waiting_for=Waiting.GPT_REVIEW)
    return task.but(protocol_state=task.protocol_state or Phase.INIT, waiting_for=Waiting.GPT_PLAN)


def _invalid(message: str, hint: str = _LAYOUT) -> HitchError:
    return HitchError(Code.INVALID_MESSAGE, message, hint)
