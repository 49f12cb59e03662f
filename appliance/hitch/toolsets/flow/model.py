"""A flow and where its steps stand. These are stored, so a field that is added needs a default."""

from enum import StrEnum, auto
from typing import Any, Self

from pydantic import Field

from hitch.common.callers import Scope
from hitch.common.errors import Code
from hitch.common.values import Omissible, Value


class FlowStatus(StrEnum):
    PLANNED = auto()
    RUNNING = auto()
    # For an approval, the end of a pause, or another client.
    WAITING = auto()
    INTERRUPTED = auto()
    FAILED = auto()
    COMPLETED = auto()
    CANCELLED = auto()


class StepStatus(StrEnum):
    PENDING = auto()
    RUNNING = auto()
    # It was held back, or what it began has not been seen to end. Resuming repeats nothing.
    WAITING = auto()
    # It was begun, and may have taken effect.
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
    """What a step's call has left under way. The next attempt takes it up, and does not call."""

    awaits: CheckpointKind
    # Of the approval or the job.
    id: str
    is_remote: bool = False


class FlowStep(Value):
    """Without its input and output, which are large and read one at a time."""

    id: str
    capability: str
    # What a client needs to be told how it went.
    scope: Scope
    # Those that it refers to are among them.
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

    @property
    def awaited(self) -> str | None:
        """The approval here that held it back."""
        problem = self.problem
        return problem.approval_id if problem and problem.error == Code.APPROVAL_REQUIRED else None

    def but(self, **changes: object) -> Self:
        return self.model_copy(update=changes)

    def at_rest(self) -> Self:
        """Of a step that this process is not running."""
        if self.status is StepStatus.RUNNING:
            return self.but(status=StepStatus.UNCERTAIN, problem=_INTERRUPTED)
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

    def has(self, state: StepStatus) -> bool:
        return any(step.status is state for step in self.steps)

    def conclusion(self) -> FlowStatus:
        """Once no step runs and none can start. What asks most of the caller comes first."""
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
