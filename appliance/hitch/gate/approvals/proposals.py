"""The types of an approval request, and how its text is shown to the owner.

The owner is shown all of a request, with every invisible character spelled out.
"""

import hashlib
import json
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum, auto
from functools import cached_property
from typing import Annotated, Literal

from pydantic import Field

from hitch.common.callers import Identity
from hitch.common.errors import Code, HitchError
from hitch.common.values import Omissible, Value
from hitch.gate.file_diffs import FileDiff
from hitch.workspace.changeset import JournalStep

MAX_NOTE_CHARS = 500
MAX_LOG_CHARS = 6000
REMOTE_NAME = r"^[A-Za-z0-9_][A-Za-z0-9_.-]*$"

MAX_LINES = 5000
MAX_CHARS = 500_000

# Python calls these printable, but they are blank on screen. The last one starts our own escapes.
_INVISIBLE = re.compile(
    "[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u2800\u3164\ufe00-\ufe0f\uffa0"
    "\U000e0100-\U000e01ef\u27e8]"
)
# Emoji, and the joiners that they and the Arabic and Indic scripts need in order to be read.
_EMOJI = "[\u00a9\u00ae\u203c\u2049\u2122-\u27bf\u2934\u2935\u2b05-\u2b55\U0001f000-\U0001faff]"
_LETTER = "[\u0620-\u06d3\u0900-\u0dff]"
_LEGIBLE = re.compile(
    f"({_EMOJI}\ufe0f?(?:\u200d{_EMOJI}\ufe0f?)*|[0-9#*]\ufe0f\u20e3"
    f"|(?<={_LETTER})[\u200c\u200d](?={_LETTER}))"
)


class ApprovalStatus(StrEnum):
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


_HINTS = {
    ApprovalStatus.APPROVED: "Repeat the very same call now. It goes through once.",
    ApprovalStatus.RUNNING: "It is approved and under way. Call approval_status again.",
    ApprovalStatus.DONE: "Nothing more is needed.",
    ApprovalStatus.FAILED: "It was approved, but did not succeed. Fix the cause, then ask again.",
    ApprovalStatus.REJECTED: (
        "The owner has rejected it. Do not look for another way to do the same."
    ),
    ApprovalStatus.EXPIRED: "Its time ran out. Ask again if it is still needed.",
    ApprovalStatus.LAPSED: (
        "The connection that asked lost its access. Ask again if it is still needed."
    ),
}


class HeldWrites(Value):
    kind: Literal["change"] = "change"
    steps: tuple[JournalStep, ...]


class HeldCall(Value):
    kind: Literal["call"] = "call"
    arguments_sha256: str


class HeldBuild(Value):
    kind: Literal["build"] = "build"
    project: str
    # The draft whose manifests are to be built.
    draft: Omissible[str] = None
    # What the model proposes, by the name of each argument of `request_build` that it gave.
    proposed: Omissible[dict[str, tuple[str, ...]]] = None


class HeldPush(Value):
    kind: Literal["push"] = "push"
    project: str
    remote: str = Field(pattern=REMOTE_NAME)
    # The full ref, such as `refs/heads/main`. It has the same name on the remote.
    branch: str = Field(pattern="^refs/heads/[^:*]+$")
    # An id, so that the refspec can neither force nor delete.
    commit: str = Field(pattern="^[0-9a-f]{40,64}$")


ApprovalSubject = Annotated[
    HeldWrites | HeldCall | HeldBuild | HeldPush, Field(discriminator="kind")
]


@dataclass(frozen=True)
class Proposal:
    """What would be done once the owner approves, and the text that describes it."""

    subject: ApprovalSubject
    summary: str
    # The text that the owner approves, from `show_in_full`.
    lines: Sequence[str]
    # The bytes to be written, by their SHA-256.
    contents: Mapping[str, bytes] = field(default_factory=dict)
    # For writes: the same text as `lines`, file by file.
    files: Sequence[FileDiff] = ()

    @cached_property
    def digest(self) -> str:
        """Hashes both what is shown and what would be done, so that neither can change alone."""
        both = json.dumps([self.subject.model_dump(), self.lines])
        return hashlib.sha256(both.encode()).hexdigest()


@dataclass(frozen=True)
class Requester:
    identity: Identity
    tool: str
    # Empty for a call that is about no one workspace.
    workspace_id: str


class ApprovalOutcome(Value):
    """What happened around a request, which its status does not say."""

    # What the approved call wrote; or what the command that made the request wrote without it.
    change_ids: tuple[str, ...] = ()
    # The rest is of an approved call.
    job_id: str | None = None
    error: str | None = None
    message: str | None = None


class Approval(Value):
    """A stored request and its status."""

    approval_id: str
    kind: str
    status: ApprovalStatus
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
    # The end of a build's output.
    log: str | None = None
    outcome: ApprovalOutcome = ApprovalOutcome()

    def is_from(self, identity: Identity) -> bool:
        return self.client_id == identity.client_id and identity.owns(self.grant_id)

    @property
    def is_for_host(self) -> bool:
        return self.kind in ("build", "push")

    @property
    def hint(self) -> str:
        """Tells the model what to do next."""
        if self.status is not ApprovalStatus.WAITING:
            return _HINTS[self.status]
        then = "hitch then carries it out: do not send it again."
        if self.kind == "call":
            then = "Once it is approved, repeat this very call: it goes through once."
        return (
            f"Ask the owner to run `hitch approve {self.approval_id}`. {then} "
            "approval_status gives the outcome."
        )

    def refusal(self, why: str) -> HitchError:
        """Returns the error for the call that made this request."""
        if self.status is ApprovalStatus.REJECTED:
            message = f"The owner has rejected this. {self.note or ''}".strip()
            return HitchError(Code.APPROVAL_CLOSED, message, self.hint, self.approval_id)
        return HitchError(Code.APPROVAL_REQUIRED, why, self.hint, self.approval_id)


def show_in_full(lines: Iterable[str]) -> list[str]:
    """Returns the lines for the owner. None is cut: what is too long to read cannot be approved."""
    shown: list[str] = []
    chars = 0
    for line in lines:
        chars += len(line)
        if len(shown) == MAX_LINES or chars > MAX_CHARS:
            raise request_too_large(f"{MAX_LINES:,} lines and {MAX_CHARS:,} characters")
        # A lone space is a diff's empty context line, not a trailing space.
        shown.append(line if line == " " else escape_invisible(line))
    return shown


def escape_invisible(text: str) -> str:
    """Spells out invisible characters and trailing spaces, so that no two lines look alike."""
    body = text.rstrip(" \t")
    shown = (
        c if n % 2 or c == "\t" or (c.isprintable() and not _INVISIBLE.match(c)) else _code_point(c)
        for n, piece in enumerate(_LEGIBLE.split(body))
        for c in piece
    )
    return "".join([*shown, *map(_code_point, text[len(body) :])])


def _code_point(character: str) -> str:
    return f"\u27e8U+{ord(character):04X}\u27e9"


def request_too_large(limit: str) -> HitchError:
    message = f"This needs the owner's approval, and one request may hold only {limit}."
    return HitchError(Code.TOO_LARGE, message, "Ask for it in parts, or leave it to the owner.")
