"""A request for the owner's approval: what is asked, and where it stands."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum, auto
from functools import cached_property
from typing import Annotated, Literal

from pydantic import Field

from hitch.errors import Code, HitchError
from hitch.identity import Identity
from hitch.values import Value
from hitch.workspace.changes.steps import Step

MAX_NOTE_CHARS = 500
REMOTE_NAME = r"^[A-Za-z0-9_][A-Za-z0-9_.-]*$"


class Status(StrEnum):
    WAITING = auto()
    # A call that its client may now repeat, once.
    APPROVED = auto()
    RUNNING = auto()
    DONE = auto()
    FAILED = auto()
    REJECTED = auto()
    EXPIRED = auto()
    # Its grant has ended, or has lost the workspace.
    LAPSED = auto()


class Writes(Value):
    kind: Literal["change"] = "change"
    steps: tuple[Step, ...]


class ToolCall(Value):
    kind: Literal["call"] = "call"
    arguments_sha256: str


class Build(Value):
    kind: Literal["build"] = "build"
    project: str


class Push(Value):
    kind: Literal["push"] = "push"
    project: str
    remote: str = Field(pattern=REMOTE_NAME)
    # In full, as `refs/heads/main`. It has the same name on the remote.
    branch: str = Field(pattern="^refs/heads/[^:*]+$")
    # An id, so that the refspec can neither force nor delete.
    commit: str = Field(pattern="^[0-9a-f]{40,64}$")


Subject = Annotated[Writes | ToolCall | Build | Push, Field(discriminator="kind")]


@dataclass(frozen=True)
class Proposal:
    subject: Subject
    summary: str
    # All that the owner is shown. See `showing.whole`.
    lines: Sequence[str]
    # The bytes to be written, by their SHA-256.
    contents: Mapping[str, bytes] = field(default_factory=dict)

    @cached_property
    def digest(self) -> str:
        """Of what is shown and of what would be done, so that neither can change alone."""
        both = json.dumps([self.subject.model_dump(), self.lines])
        return hashlib.sha256(both.encode()).hexdigest()


@dataclass(frozen=True)
class Asker:
    identity: Identity
    tool: str
    # Empty for a call that is about no one workspace.
    workspace_id: str


class Approval(Value):
    approval_id: str
    kind: str
    status: Status
    client_id: str
    # None in a request that was stored in format 1.
    grant_id: str | None = None
    tool: str
    workspace_id: str
    summary: str
    digest: str
    # Milliseconds since the epoch.
    created_at: int
    expires_at: int
    change_id: str | None = None
    # The owner's reason, or why it failed. The model is told.
    note: str | None = None

    def is_from(self, identity: Identity) -> bool:
        return self.client_id == identity.client_id and identity.owns(self.grant_id)

    @property
    def is_for_host(self) -> bool:
        return self.kind in ("build", "push")

    @property
    def hint(self) -> str:
        """What the model does next."""
        if self.status is not Status.WAITING:
            return _HINTS[self.status]
        then = "hitch then carries it out: do not send it again."
        if self.kind == "call":
            then = "Once it is approved, repeat this very call: it goes through once."
        return (
            f"Ask the owner to run `hitch approve {self.approval_id}`. {then} "
            "approval_status gives the outcome."
        )

    def refusal(self, why: str) -> HitchError:
        """For the call that asked."""
        if self.status is Status.REJECTED:
            message = f"The owner has rejected this. {self.note or ''}".strip()
            return HitchError(Code.APPROVAL_CLOSED, message, self.hint, self.approval_id)
        return HitchError(Code.APPROVAL_REQUIRED, why, self.hint, self.approval_id)


_HINTS = {
    Status.APPROVED: "Repeat the very same call now. It goes through once.",
    Status.RUNNING: "It is approved and under way. Call approval_status again.",
    Status.DONE: "Nothing more is needed.",
    Status.FAILED: "It was approved, but did not succeed. Put the cause right, then ask again.",
    Status.REJECTED: "The owner has rejected it. Do not look for another way to do the same.",
    Status.EXPIRED: "Its time ran out. Ask again if it is still needed.",
    Status.LAPSED: "The connection that asked lost its access. Ask again if it is still needed.",
}
