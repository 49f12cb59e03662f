"""Where a task stands. It is stored, so a field that is added needs a default."""

from typing import Any, Self

from pydantic import Field

from hitch.values import Value
from hitch_cli.control.c2c.phases import Phase, Waiting

GOAL_CHARS = 500
PROGRESS_CHARS = 800
ISSUES_CHARS = 800
STEP_CHARS = 400


class Checkpoint(Value):
    task_id: str
    iteration: int = Field(default=0, ge=0)
    # None until the task has begun.
    protocol_state: Phase | None = None
    waiting_for: Waiting = Waiting.NONE
    original_goal: str = ""
    completed_subtasks: str = ""
    known_issues: str = ""
    next_expected_step: str = ""
    # When this iteration's work was given, in milliseconds since the epoch.
    planned_at: int = 0

    @property
    def has_work(self) -> bool:
        """Whether the agent has this iteration still to report."""
        return self.protocol_state in (Phase.PLAN_RECEIVED, Phase.EXECUTING, Phase.EXECUTED_LOCAL)

    def but(self, **changes: Any) -> Self:
        """Texts are cut to their limits. Progress keeps its end, which is the latest."""
        new = self.model_copy(update=changes)
        fitted = {
            "original_goal": _text(new.original_goal)[:GOAL_CHARS],
            "completed_subtasks": _text(new.completed_subtasks)[-PROGRESS_CHARS:],
            "known_issues": _text(new.known_issues)[:ISSUES_CHARS],
            "next_expected_step": _text(new.next_expected_step)[:STEP_CHARS],
        }
        return new.model_copy(update=fitted)


def _text(text: str) -> str:
    """On one line, so that nothing in it can pass for a header of a HANDOFF."""
    return " ".join(text.encode(errors="replace").decode().replace("\0", " ").split())
