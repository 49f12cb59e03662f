"""What the model observed, and what it would learn from that. These values are stored."""

from enum import StrEnum, auto

from hitch.toolsets.memory.evidence import Evidence
from hitch.values import Omissible, Value

MIN_CONFIDENCE = 0.6
MIN_REUSE_POTENTIAL = 0.5
DRAWER = "lessons"


class Outcome(StrEnum):
    SUCCESS = auto()
    PARTIAL = auto()
    FAILURE = auto()


class Target(StrEnum):
    MEMORY = auto()
    SKILL = auto()
    CAPABILITY = auto()
    GPT = auto()


class Status(StrEnum):
    CANDIDATE = auto()
    PROPOSED = auto()
    PROMOTED = auto()
    ROLLED_BACK = auto()


class Lesson(Value):
    id: str
    lesson: str
    # Both are the model's own estimates.
    confidence: float
    reuse_potential: float
    target: Target
    status: Status = Status.CANDIDATE
    memory_id: Omissible[str] = None

    @property
    def is_promotable(self) -> bool:
        return self.confidence >= MIN_CONFIDENCE and self.reuse_potential >= MIN_REUSE_POTENTIAL


class Observation(Value):
    id: str
    # Milliseconds since the epoch.
    at: int
    task: str
    outcome: Outcome
    summary: Omissible[str] = None
    skills_used: list[str]
    todo_id: Omissible[str] = None
    # None for a reader who may not see what ran.
    evidence: Omissible[list[Evidence]] = None
    lessons: list[Lesson]
