"""What a record says, and on whose behalf the running code acts."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from enum import StrEnum, auto
from typing import Any, Protocol

from pydantic import Field

from hitch.values import Value


class Kind(StrEnum):
    CALL = auto()
    JOB = auto()
    CHANGE = auto()
    UNDO = auto()
    COMMIT = auto()
    PUSH = auto()
    APPROVAL = auto()
    PAIRING = auto()
    GRANT = auto()
    TOKEN = auto()
    REVOCATION = auto()
    PAUSE = auto()
    RESUME = auto()
    DISPATCH = auto()
    HANDOFF = auto()
    BUILD = auto()
    # The owner changed what a toolset keeps.
    DATA = auto()
    MACHINE = auto()
    POLICY = auto()
    START = auto()
    PRUNE = auto()
    LOSS = auto()


class Decision(StrEnum):
    ALLOWED = auto()
    REFUSED = auto()
    # It was allowed, and did not work.
    FAILED = auto()
    # It waits for the owner, who then gives one of the next two.
    ASKED = auto()
    APPROVED = auto()
    REJECTED = auto()


class Actor(Value):
    client_id: str | None = None
    client_name: str | None = None
    grant_id: str | None = None
    tool: str | None = None
    # The same in a call's record and in those of all that it led to.
    call_id: str | None = None


class Entry(Actor):
    """A record before it has its place in the chain."""

    # Milliseconds since the epoch.
    at: int = Field(default_factory=lambda: now())
    kind: Kind
    decision: Decision = Decision.ALLOWED
    workspace_id: str | None = None
    workspace_name: str | None = None
    duration_ms: int | None = None
    change_id: str | None = None
    # A code only: a message may quote a file.
    error: str | None = None
    details: dict[str, Any] = Field(default_factory=dict)


class Named(Protocol):
    """A workspace or a client."""

    @property
    def id(self) -> str: ...

    @property
    def name(self) -> str: ...


NOBODY = Actor()
OWNER = Actor(client_id="owner", client_name="owner")

# It follows a call into its worker thread and its job, so that the gate knows whose write it is.
actor: ContextVar[Actor] = ContextVar("actor", default=NOBODY)


@contextmanager
def acting(who: Actor) -> Iterator[None]:
    before = actor.set(who)
    try:
        yield
    finally:
        actor.reset(before)


def entry(
    kind: Kind, workspace: Named | None = None, client: Named | None = None, **facts: Any
) -> Entry:
    """`facts` are fields of `Entry`. Without `client`, it is the present actor's."""
    known = dict(actor.get())
    if client:
        known |= {"client_id": client.id, "client_name": client.name}
    if workspace:
        known |= {"workspace_id": workspace.id, "workspace_name": workspace.name}
    return Entry(kind=kind, **known | facts)


def now() -> int:
    return time.time_ns() // 1_000_000
