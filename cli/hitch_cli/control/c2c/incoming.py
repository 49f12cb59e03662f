"""Whether a reply is the one that a task waits for, and what it does to the task."""

import time

from hitch_cli.control.c2c.checkpoint import Checkpoint
from hitch_cli.control.c2c.notation import Fields, State
from hitch_cli.control.c2c.phases import Phase, Waiting

CHATGPTS_STATES = (State.PLAN, State.REVIEW, State.DONE, State.BLOCKED, State.ERROR)


def mismatch(task: Checkpoint, reply: Fields | None) -> str | None:
    """Why the task cannot go on from this reply."""
    if reply is None:
        return "The reply is not a [C2C] message."
    if reply.state not in CHATGPTS_STATES:
        return "The reply has no STATE that ChatGPT may send."
    if reply.task_id != task.task_id:
        return f"The reply is for task {reply.task_id or '(none)'}, not {task.task_id}."
    if task.protocol_state is Phase.DONE:
        return "The task was DONE already."
    # A verdict may count the iteration that it judges, or the one that it would have begun.
    due = (task.iteration + 1, *(() if reply.state is State.PLAN else (task.iteration,)))
    if reply.iteration not in due:
        return f"The reply is for iteration {reply.iteration}, not {due[-1]}."
    return None


def once_received(task: Checkpoint, reply: Fields) -> Checkpoint:
    match reply.state:
        case State.PLAN:
            return given_work(task, reply.section("ACTIONS") or reply.section("GOAL"))
        case State.DONE:
            phase, waiting, issues, step = Phase.DONE, Waiting.NONE, "", ""
        case State.BLOCKED | State.ERROR:
            phase, waiting = Phase.BLOCKED, Waiting.USER
            issues, step = reply.section("REASON"), reply.section("NEEDS")
        case _:
            return task
    return task.but(
        protocol_state=phase, waiting_for=waiting, known_issues=issues, next_expected_step=step
    )


def given_work(task: Checkpoint, work: str) -> Checkpoint:
    return task.but(
        iteration=task.iteration + 1,
        protocol_state=Phase.PLAN_RECEIVED,
        waiting_for=Waiting.NONE,
        original_goal=task.original_goal or work,
        next_expected_step=work,
        planned_at=time.time_ns() // 1_000_000,
    )
