"""Conversations and runs, shared by every agent's server and every worker."""

import shutil
import time
from collections.abc import Container, Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from pathlib import Path
from typing import Self

from hitch.browser.messages import Message
from hitch.database import Database
from hitch.errors import Code, HitchError
from hitch_cli import locks
from hitch_cli.control.gpt.runs import ACTIVE, UNFINISHED, Conversation, Run, Status, now
from hitch_cli.instance import Instance

# Each has a process.
MAX_ACTIVE = 16
MAX_ACTIVE_IN_CONVERSATION = 8
KEPT_RUNS = 200
KEPT_DAYS = 30

_FORMATS = [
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


class Store:
    def __init__(self, instance: Instance) -> None:
        self.instance = instance
        self._folder = instance.folder / "gpt"
        self._folder.mkdir(mode=0o700, exist_ok=True)
        with locks.held(self._folder / "lock"):
            self._database = Database(self._folder / "runs.db", _FORMATS)

    @classmethod
    @contextmanager
    def of(cls, instance: Instance) -> Iterator[Self]:
        store = cls(instance)
        with closing(store._database):
            yield store

    def folder(self, run_id: str) -> Path:
        return self._folder / run_id

    def floor(self, conversation_id: str) -> AbstractContextManager[None]:
        """Held to send or to stop, so that a stop cannot miss its message or hit the next."""
        return locks.held(self._folder / f"{conversation_id}.lock")

    def conversation(self, conversation_id: str) -> Conversation | None:
        rows = self._database.rows("SELECT record FROM conversations WHERE id = ?", conversation_id)
        return Conversation.model_validate_json(rows[0][0]) if rows else None

    def find(self, run_id: str) -> Run | None:
        rows = self._database.rows("SELECT record FROM runs WHERE id = ?", run_id)
        return Run.model_validate_json(rows[0][0]) if rows else None

    def run(self, run_id: str) -> Run:
        if run := self.find(run_id):
            return run
        raise unknown("run")

    def queue(self, conversation_id: str | None = None) -> list[Run]:
        """The active runs, first to last."""
        rows = self._database.rows(
            "SELECT record FROM runs WHERE is_active AND conversation = coalesce(?, conversation)"
            " ORDER BY place",
            conversation_id,
        )
        return [Run.model_validate_json(row[0]) for row in rows]

    def message(self, run_id: str) -> Message | None:
        rows = self._database.rows("SELECT record FROM messages WHERE run = ?", run_id)
        return Message.model_validate_json(rows[0][0]) if rows else None

    def address(self, conversation_id: str) -> str | None:
        query = "SELECT max(json_extract(record, '$.sent.url')) FROM runs WHERE conversation = ?"
        url: str | None = self._database.rows(query, conversation_id)[0][0]
        return url

    def speaker(self, conversation_id: str) -> str | None:
        query = "SELECT speaker FROM conversations WHERE id = ?"
        speaker: str | None = self._database.rows(query, conversation_id)[0][0]
        return speaker

    def set_speaker(self, conversation_id: str, run_id: str | None) -> None:
        query = "UPDATE conversations SET speaker = ? WHERE id = ?"
        self._database.rows(query, run_id, conversation_id)

    def add(self, conversation: Conversation, run: Run, message: Message) -> None:
        with self._database.transaction():
            self._database.rows(
                "INSERT OR IGNORE INTO conversations VALUES (?, NULL, ?)",
                *(conversation.id, conversation.model_dump_json()),
            )
            self._admit(run)
            self._database.rows(
                f"INSERT INTO runs VALUES (?, ?, {_LAST_PLACE}, 1, ?, ?)",
                *(run.id, conversation.id, time.time(), run.model_dump_json()),
            )
            query = "INSERT INTO messages VALUES (?, ?)"
            self._database.rows(query, run.id, message.model_dump_json())
            self.folder(run.id).mkdir()
            self._forget_old()

    def change(self, run_id: str, when: Container[Status], **changes: object) -> Run | None:
        """None, and no change, if its status is another by now."""
        with self._database.transaction():
            run = self.run(run_id)
            return self._save(run.model_copy(update=changes)) if run.status in when else None

    def requeue(self, run_id: str, seconds: float) -> None:
        with self._database.transaction():
            run = self.run(run_id)
            if run.status is Status.NEEDS_USER:
                self._admit(run)
                fresh = {"launches": 0, "deadline": None, "problem": None}
                changes = fresh | {"status": Status.QUEUED, "timeout_seconds": seconds}
                self._save(run.model_copy(update=changes))
                self._database.rows(f"UPDATE runs SET place = {_LAST_PLACE} WHERE id = ?", run_id)

    def close_conversation(self, conversation: Conversation) -> Conversation:
        with self._database.transaction():
            if active := self.queue(conversation.id):
                message = f"It has runs that are not over: {', '.join(run.id for run in active)}."
                raise HitchError(Code.BUSY, message, "Wait for them, or use gpt_run_cancel.")
            closed = conversation.model_copy(update={"closed_at": conversation.closed_at or now()})
            query = "UPDATE conversations SET record = ? WHERE id = ?"
            self._database.rows(query, closed.model_dump_json(), closed.id)
            return closed

    def _save(self, run: Run) -> Run:
        self._database.rows(
            "UPDATE runs SET is_active = ?, changed = ?, record = ? WHERE id = ?",
            *(run.status in ACTIVE, time.time(), run.model_dump_json(), run.id),
        )
        if run.sent or run.status not in UNFINISHED:
            self._database.rows("DELETE FROM messages WHERE run = ?", run.id)
        return run

    def _admit(self, run: Run) -> None:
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
        for row in self._database.rows(
            "DELETE FROM runs WHERE changed < ? OR id IN (SELECT id FROM runs WHERE NOT is_active"
            " ORDER BY changed DESC LIMIT -1 OFFSET ?) RETURNING id",
            *(time.time() - KEPT_DAYS * 86400, KEPT_RUNS),
        ):
            shutil.rmtree(self.folder(row["id"]), ignore_errors=True)
        for row in self._database.rows(
            "DELETE FROM conversations WHERE id NOT IN (SELECT conversation FROM runs) RETURNING id"
        ):
            (self._folder / f"{row['id']}.lock").unlink(missing_ok=True)


def unknown(what: str) -> HitchError:
    hint = f"Check the id. The latest {KEPT_RUNS} runs are kept, for {KEPT_DAYS} days at most."
    return HitchError(Code.NOT_FOUND, f"This workspace has no such {what}.", hint)
