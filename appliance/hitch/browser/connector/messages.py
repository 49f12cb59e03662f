"""What the browser is asked to set up, and how far it came."""

from enum import StrEnum
from typing import Literal

from pydantic import Field

from hitch.errors import Code
from hitch.values import Value


class StepId(StrEnum):
    LOGIN = "login"
    DEVELOPER_MODE = "developer-mode"
    # Always left to the owner: hitch only looks whether the name is taken.
    DELETE = "delete"
    CREATE = "create"
    AUTHORIZE = "authorize"
    VERIFY = "verify"


class Order(Value):
    name: str
    description: str
    mcp_url: str
    # A dry run has none, and changes nothing.
    pairing_code: str | None = Field(repr=False)
    seconds: float = Field(gt=0)


class Step(Value):
    id: StepId
    status: Literal["done", "skipped", "planned", "needs-human", "failed"]
    detail: str = ""


class Probe(Value):
    selector: str
    count: int


class Problem(Value):
    code: Code
    message: str
    hint: str


class Outcome(Value):
    # Those that were reached. With a problem, the last is the one that had it.
    steps: tuple[Step, ...] = ()
    # Each target that was looked for.
    probe: dict[str, Probe] = Field(default_factory=dict)
    problem: Problem | None = None
