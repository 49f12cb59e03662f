"""Stores conversations and runs, in one database that all agents' servers and workers share."""

import hashlib
import shutil
import time
from collections.abc import Container
from contextlib import AbstractContextManager
from datetime import UTC, datetime
from enum import StrEnum
from pathlib import Path
from typing import Literal, Self

from hitch.browser.messages import ChatMessage, SentMessage
from hitch.common.errors import Code, HitchError
from hitch.common.values import Value
from hitch_cli.agents.consult.gpt.reviews import CodeReview
from hitch_cli.agents.database import SharedDatabase
from hitch_cli.common import locks
from hitch_cli.deploy.instance import Instance

GptRunKind = Literal["chat", "consult", "image"]

# Each active run has a process.
MAX_ACTIVE = 16
MAX_ACTIVE_IN_CONVERSATION = 8
KEPT_RUNS = 200
KEPT_DAYS = 30

_MIGRATIONS = [
    """
    CREATE TABLE conversations (
        id TEXT PRIMARY KEY,
        -- The run whose message was the last to go, and so the one that the page is answering.
        speaker TEXT,
        record TEXT NOT NULL
    );
    CREATE TABLE runs (
        id TEXT PRIMARY KEY,
        conversation TEXT NOT NULL REFERENCES conversations,
        place INTEGER NOT NULL,
        is_active INTEGER NOT NULL,
        changed REAL NOT NULL,
        record TEXT NOT NULL
    );
    -- A prompt and its attachments' bytes, until they have gone.
    CREATE TABLE messages (
        run TEXT PRIMARY KEY REFERENCES runs ON DELETE CASCADE,
        record TEXT NOT NULL
    )
    """
]
_LAST_PLACE = "(SELECT coalesce(max(place), 0) + 1 FROM runs)"


class GptRunStatus(StrEnum):
    QUEUED = "queued"
    RUNNING = "running"
    # It has no worker, and can be resumed.
    NEEDS_USER = "needs_user"
    COMPLETED = "completed"
    FAILED = "failed"
    CANCELLED = "cancelled"


ACTIVE = (GptRunStatus.QUEUED, GptRunStatus.RUNNING)
UNFINISHED = (*ACTIVE, GptRunStatus.NEEDS_USER)


class GptConversation(Value):
    id: str
    workspace: str
    # Only the driver that began the conversation knows what was sent.
    driver: str
    closed_at: str | None = None


class GptAttachment(Value):
    path: str
    # Relative to the workspace's root. For a file outside it, the same as `path`.
    relative_path: str
    uploaded_as: str
    size: int
    lines: int
    sha256: str


class AttachmentManifest(Value):
    workspace_root: str
    files: tuple[GptAttachment, ...]
    total_bytes: int
    sha256: str


class ImageArtifact(Value):
    path: str
    mime_type: str
    size: int
    sha256: str
    is_screenshot: bool = False


class GptProblem(Value):
    code: Code
    message: str
    hint: str

    @classmethod
    def of(cls, error: HitchError) -> Self:
        return cls(code=error.code, message=error.message, hint=error.hint)


class GptResult(Value):
    """A finished reply, and what hitch extracted from it."""

    turn_id: str
    text: str
    sha256: str
    report: CodeReview | None = None
    artifacts: tuple[ImageArtifact, ...] = ()
    notes: tuple[str, ...] = ()


class GptRun(Value):
    """One message to ChatGPT, and its progress."""

    # Also the message's id, by which the driver sends it only once.
    id: str
    conversation_id: str
    kind: GptRunKind
    # The agent's working directory.
    folder: str
    prompt_sha256: str
    manifest: AttachmentManifest
    output_dir: str | None = None
    timeout_seconds: float

    status: GptRunStatus = GptRunStatus.QUEUED
    # Workers started since it was last queued.
    launches: int = 0
    deadline: float | None = None
    # Set before the driver gets the message, so while it is None nothing has been sent.
    started_at: str | None = None
    sent: SentMessage | None = None
    completed_at: str | None = None
    result: GptResult | None = None
    problem: GptProblem | None = None
    # After a cancel: whether the page was seen to stop.
    stopped: bool | None = None


class GptStore(SharedDatabase):
    def __init__(self, instance: Instance) -> None:
        self.instance = instance
        self._folder = instance.folder / "gpt"
        self._folder.mkdir(mode=0o700, exist_ok=True)
        super().__init__(self._folder / "runs.db", _MIGRATIONS, self._folder / "lock")

    def folder(self, run_id: str) -> Path:
        return self._folder / run_id

    def send_lock(self, conversation_id: str) -> AbstractContextManager[None]:
        """Locks out other sends and stops, so that a stop hits its own message and no other."""
        return locks.hold(self._folder / f"{conversation_id}.lock")

    def conversation(self, conversation_id: str) -> GptConversation | None:
        query = "SELECT record FROM conversations WHERE id = ?"
        return self.record(GptConversation, query, conversation_id)

    def run(self, run_id: str) -> GptRun:
        if run := self.record(GptRun, "SELECT record FROM runs WHERE id = ?", run_id):
            return run
        raise not_found("run")

    def queue(self, conversation_id: str | None = None) -> list[GptRun]:
        """Returns the active runs, in order."""
        return self.records(
            GptRun,
            "SELECT record FROM runs WHERE is_active AND conversation = coalesce(?, conversation)"
            " ORDER BY place",
            conversation_id,
        )

    def message(self, run_id: str) -> ChatMessage | None:
        return self.record(ChatMessage, "SELECT record FROM messages WHERE run = ?", run_id)

    def address(self, conversation_id: str) -> str | None:
        query = "SELECT max(json_extract(record, '$.sent.url')) FROM runs WHERE conversation = ?"
        url: str | None = self.rows(query, conversation_id)[0][0]
        return url

    def last_sender(self, conversation_id: str) -> str | None:
        """Returns the run that sent last, which is the one that the page is answering."""
        query = "SELECT speaker FROM conversations WHERE id = ?"
        run_id: str | None = self.rows(query, conversation_id)[0][0]
        return run_id

    def set_last_sender(self, conversation_id: str, run_id: str | None) -> None:
        self.rows("UPDATE conversations SET speaker = ? WHERE id = ?", run_id, conversation_id)

    def add(self, conversation: GptConversation, run: GptRun, message: ChatMessage) -> None:
        with self.transaction():
            self.rows(
                "INSERT OR IGNORE INTO conversations VALUES (?, NULL, ?)",
                *(conversation.id, conversation.model_dump_json()),
            )
            self._require_room(run)
            self.rows(
                f"INSERT INTO runs VALUES (?, ?, {_LAST_PLACE}, 1, ?, ?)",
                *(run.id, conversation.id, time.time(), run.model_dump_json()),
            )
            self.rows("INSERT INTO messages VALUES (?, ?)", run.id, message.model_dump_json())
            self.folder(run.id).mkdir()
            self._forget_old()

    def change(
        self, run_id: str, when: Container[GptRunStatus], **changes: object
    ) -> GptRun | None:
        """Updates a run if its status is in `when`. Otherwise returns None."""
        with self.transaction():
            run = self.run(run_id)
            return self._save(run.model_copy(update=changes)) if run.status in when else None

    def requeue(self, run_id: str, seconds: float) -> None:
        """Puts a run that needed the user at the end of the queue."""
        with self.transaction():
            run = self.run(run_id)
            if run.status is GptRunStatus.NEEDS_USER:
                self._require_room(run)
                fresh = {"launches": 0, "deadline": None, "problem": None}
                changes = fresh | {"status": GptRunStatus.QUEUED, "timeout_seconds": seconds}
                self._save(run.model_copy(update=changes))
                self.rows(f"UPDATE runs SET place = {_LAST_PLACE} WHERE id = ?", run_id)

    def close_conversation(self, conversation: GptConversation) -> GptConversation:
        with self.transaction():
            if active := self.queue(conversation.id):
                message = f"It has runs that are not over: {', '.join(run.id for run in active)}."
                raise HitchError(Code.BUSY, message, "Wait for them, or use gpt_run_cancel.")
            closed_at = conversation.closed_at or timestamp()
            closed = conversation.model_copy(update={"closed_at": closed_at})
            query = "UPDATE conversations SET record = ? WHERE id = ?"
            self.rows(query, closed.model_dump_json(), closed.id)
            return closed

    def _save(self, run: GptRun) -> GptRun:
        self.rows(
            "UPDATE runs SET is_active = ?, changed = ?, record = ? WHERE id = ?",
            *(run.status in ACTIVE, time.time(), run.model_dump_json(), run.id),
        )
        if run.sent or run.status not in UNFINISHED:
            self.rows("DELETE FROM messages WHERE run = ?", run.id)
        return run

    def _require_room(self, run: GptRun) -> None:
        """Raises if the conversation is closed, or the queue is full."""
        conversation = self.conversation(run.conversation_id)
        if conversation is None or conversation.closed_at:
            message = f"{run.conversation_id} is closed."
            hint = "Start a new conversation: leave conversation_id out."
            raise HitchError(Code.CONVERSATION_CLOSED, message, hint)
        active, own = self.queue(), self.queue(run.conversation_id)
        if len(active) >= MAX_ACTIVE or len(own) >= MAX_ACTIVE_IN_CONVERSATION:
            raise HitchError(
                Code.BUSY,
                f"At most {MAX_ACTIVE} runs may be queued or running, "
                f"{MAX_ACTIVE_IN_CONVERSATION} of them in one conversation.",
                "gpt_diagnose lists this workspace's. Wait for one, or cancel one.",
            )

    def _forget_old(self) -> None:
        for row in self.rows(
            "DELETE FROM runs WHERE changed < ? OR id IN (SELECT id FROM runs WHERE NOT is_active"
            " ORDER BY changed DESC LIMIT -1 OFFSET ?) RETURNING id",
            *(time.time() - KEPT_DAYS * 86400, KEPT_RUNS),
        ):
            shutil.rmtree(self.folder(row["id"]), ignore_errors=True)
        for row in self.rows(
            "DELETE FROM conversations WHERE id NOT IN (SELECT conversation FROM runs) RETURNING id"
        ):
            (self._folder / f"{row['id']}.lock").unlink(missing_ok=True)


def timestamp() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds")


def sha256(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def not_found(what: str) -> HitchError:
    hint = f"Check the id. The latest {KEPT_RUNS} runs are kept, for {KEPT_DAYS} days at most."
    return HitchError(Code.NOT_FOUND, f"This workspace has no such {what}.", hint)
