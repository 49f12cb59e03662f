"""The types of a flow and its steps. They are stored, so a new field needs a default."""

from enum import StrEnum, auto
from typing import Any, Self

from pydantic import Field

from hitch.common.callers import Scope
from hitch.common.errors import Code
from hitch.common.values import Omissible, Value


class FlowStatus(StrEnum):
    PLANNED = auto()
    RUNNING = auto()
    # A step waits for an approval, for the end of a pause, or for another client.
    WAITING = auto()
    INTERRUPTED = auto()
    FAILED = auto()
    COMPLETED = auto()
    CANCELLED = auto()


class StepStatus(StrEnum):
    PENDING = auto()
    RUNNING = auto()
    # The call was held back, or what it started has not ended yet. Resuming repeats nothing.
    WAITING = auto()
    # The call was started, and may have taken effect.
    UNCERTAIN = auto()
    SUCCEEDED = auto()
    FAILED = auto()
    SKIPPED = auto()
    CANCELLED = auto()


class StepProblem(Value):
    error: str
    message: str
    hint: str
    approval_id: Omissible[str] = None


_INTERRUPTED = StepProblem(
    error=Code.INTERRUPTED,
    message="hitch stopped while this step ran.",
    hint="It may have taken effect.",
)


class CheckpointKind(StrEnum):
    # The approval of a call that was held back as a whole.
    CALL = auto()
    # The approval of a build or a push.
    REQUEST = auto()
    # The approval of the changes that were withheld from a command that has run.
    CHANGES = auto()
    JOB = auto()


class StepCheckpoint(Value):
    """A job or approval that a step's call left open. The next attempt follows it up instead."""

    awaits: CheckpointKind
    # The id of the approval or the job.
    id: str
    is_remote: bool = False


class FlowStep(Value):
    """A step without its input and output, which are large and are read one at a time."""

    id: str
    capability: str
    # The scope that a client needs to read the step's output and error.
    scope: Scope
    # Includes the steps that its input refers to.
    depends_on: tuple[str, ...]
    max_attempts: int
    status: StepStatus = StepStatus.PENDING
    attempts: int = 0
    # Milliseconds since the epoch.
    started_at: int | None = None
    ended_at: int | None = None
    job_id: str | None = None
    problem: StepProblem | None = None
    output_chars: int = 0
    checkpoint: Omissible[StepCheckpoint] = None

    def updated(self, **changes: object) -> Self:
        return self.model_copy(update=changes)

    def interrupted(self) -> Self:
        """Returns the step as it counts when no process runs its flow: running is uncertain."""
        if self.status is StepStatus.RUNNING:
            return self.updated(status=StepStatus.UNCERTAIN, problem=_INTERRUPTED)
        return self


class FlowHeader(Value):
    id: str
    goal: str
    concurrency: int
    metadata: dict[str, Any] = Field(default_factory=dict)
    created_at: int


class Flow(Value):
    heading: FlowHeader
    status: FlowStatus
    updated_at: int
    steps: tuple[FlowStep, ...]

    def has(self, status: StepStatus) -> bool:
        return any(step.status is status for step in self.steps)

    def final_status(self) -> FlowStatus:
        """Returns the status once no step can run. What most needs the caller's attention wins."""
        if self.has(StepStatus.UNCERTAIN):
            return FlowStatus.INTERRUPTED
        if self.has(StepStatus.WAITING):
            return FlowStatus.WAITING
        if self.has(StepStatus.FAILED):
            return FlowStatus.FAILED
        return FlowStatus.INTERRUPTED if self.has(StepStatus.PENDING) else FlowStatus.COMPLETED


class FlowEvent(Value):
    seq: int
    at: int
    # None for the flow as a whole.
    step: Omissible[str] = None
    status: str
    # The client that ran or cancelled it, or the code of a step's error.
    note: Omissible[str] = None
