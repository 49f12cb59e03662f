"""How the latest run stands. The host writes it, and the tools read it."""

import time
from enum import StrEnum, auto
from typing import Literal, Self

from pydantic import Field

from hitch.errors import Code, HitchError
from hitch.handoff.folder import Name, present
from hitch.values import Value
from hitch.workspace.paths import WorkspacePath

MAX_ITERATIONS = 50
MAX_STATE_BYTES = 8192


class Stop(StrEnum):
    """Why a run ended."""

    FINISHED = auto()
    PASSED = auto()
    MAX_ITERS = auto()
    NO_VERDICT = auto()
    NO_NEW_PLAN = auto()
    SAME_DIFF = auto()
    NO_FILES_CHANGED = auto()
    AGENT_FAILED = auto()
    TESTS_FAILED = auto()
    REVIEWER_FAILED = auto()
    DECLINED = auto()
    INTERRUPTED = auto()
    ERROR = auto()

    @property
    def is_success(self) -> bool:
        return self in (Stop.FINISHED, Stop.PASSED)


class RunState(Value):
    version: Literal[1] = 1
    run_id: str
    state: Literal["running", "completed", "failed"] = "running"
    agent: str
    # Of the plan that began the run, and then of each that a reviewer wrote.
    plan_hashes: tuple[str, ...] = Field(max_length=MAX_ITERATIONS)
    iteration: int = 1
    # The agent's, and of its latest iteration.
    exit_code: int | None = None
    timed_out: bool = False
    stop_reason: Stop | None = None
    # Seconds since the epoch.
    started_at: int
    ended_at: int | None = None
    # When the present step will have ended, unless hitch itself was killed.
    due_at: int | None = None

    @classmethod
    def current(cls, project: WorkspacePath) -> Self | None:
        if (path := present(project, Name.STATE)) is None:
            return None
        with path.open() as stream:
            data = stream.read(MAX_STATE_BYTES)
        try:
            return cls.model_validate_json(data)
        except ValueError as error:
            message = f"{path} is damaged, or was written by another program or a newer hitch."
            hint = "The next run replaces it, or the owner can remove it."
            raise HitchError(Code.STATE_UNREADABLE, message, hint) from error

    @property
    def is_lost(self) -> bool:
        return self.state == "running" and self.due_at is not None and time.time() > self.due_at
