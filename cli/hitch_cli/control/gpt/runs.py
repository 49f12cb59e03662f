"""What is known of a conversation and of each run in it."""

import hashlib
from datetime import UTC, datetime
from enum import StrEnum
from typing import Literal, Self

from hitch.browser.messages import Sent
from hitch.errors import Code, HitchError
from hitch.values import Value
from hitch_cli.control.gpt.review import Review

Kind = Literal["chat", "consult", "image"]


class Status(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    # Nothing is watching it, and it can be taken up again.
    NEEDS_USER = "needs_user"
    COMPLETED = "completed"
    FAILED = "failed"
    CANCELLED = "cancelled"


ACTIVE = (Status.QUEUED, Status.RUNNING)
UNFINISHED = (*ACTIVE, Status.NEEDS_USER)


class Conversation(Value):
    id: str
    workspace: str
    # Only the driver that began it knows what was sent.
    driver: str
    closed_at: str | None = None


class Attachment(Value):
    path: str
    # From the workspace's root. For a file outside it, `path` again.
    relative_path: str
    uploaded_as: str
    size: int
    lines: int
    sha256: str


class Manifest(Value):
    workspace_root: str
    files: tuple[Attachment, ...]
    total_bytes: int
    sha256: str


class Artifact(Value):
    path: str
    mime_type: str
    size: int
    sha256: str
    is_screenshot: bool = False


class Problem(Value):
    code: Code
    message: str
    hint: str

    @classmethod
    def of(cls, error: HitchError) -> Self:
        return cls(code=error.code, message=error.message, hint=error.hint)


class Result(Value):
    """A finished reply, and what was made of it."""

    turn_id: str
    text: str
    sha256: str
    report: Review | None = None
    artifacts: tuple[Artifact, ...] = ()
    notes: tuple[str, ...] = ()


class Run(Value):
    # Also the message's id, by which the driver sends it only once.
    id: str
    conversation_id: str
    kind: Kind
    # The agent's working directory.
    folder: str
    prompt_sha256: str
    manifest: Manifest
    output_dir: str | None = None
    timeout_seconds: float

    status: Status = Status.QUEUED
    # Workers started since it was last queued.
    launches: int = 0
    deadline: float | None = None
    # Set before the driver is given the message, so until then nothing can have been sent.
    started_at: str | None = None
    sent: Sent | None = None
    completed_at: str | None = None
    result: Result | None = None
    problem: Problem | None = None
    # After a cancel: whether the page was seen not to be generating.
    stopped: bool | None = None


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds")


def sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()
