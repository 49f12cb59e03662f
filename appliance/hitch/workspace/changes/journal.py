"""Every changeset, with the bytes before and after it, on record before it lands."""

import hashlib
import json
import os
import secrets
import shutil
import sqlite3
import time
from collections.abc import Container, Iterator, Sequence
from dataclasses import asdict, astuple, dataclass
from pathlib import Path
from typing import Any, BinaryIO

from hitch.database import Database
from hitch.workspace.changes.steps import State, Step
from hitch.workspace.root import Kind

KEPT_CHANGESETS = 500
KEPT_BYTES = 2 * 1024**3

_FORMATS = [
    """
    CREATE TABLE changesets (
        number INTEGER PRIMARY KEY AUTOINCREMENT,
        id TEXT NOT NULL UNIQUE,
        workspace TEXT NOT NULL,
        summary TEXT NOT NULL,
        created_at REAL NOT NULL,
        landed INTEGER NOT NULL DEFAULT 0,
        undoes TEXT,
        request TEXT,
        reply TEXT,
        bytes INTEGER NOT NULL,
        steps TEXT NOT NULL
    )
    """
]


@dataclass(frozen=True)
class Receipt:
    """By which a repeated call is known, and answered as the first one was."""

    request_sha256: str
    reply: str


@dataclass(frozen=True)
class Record:
    id: str
    workspace: str
    summary: str
    steps: Sequence[Step]
    undoes: str | None = None
    created_at: float = 0
    receipt: Receipt | None = None


class Journal:
    def __init__(self, state: Path) -> None:
        self._database = Database(state / "changes.db", _FORMATS)
        self._contents = state / "changes"
        self._contents.mkdir(exist_ok=True)

    def reserve(self) -> str:
        change_id = f"chg_{secrets.token_hex(6)}"
        self.contents(change_id).mkdir()
        return change_id

    def contents(self, change_id: str) -> Path:
        """The folder that holds a changeset's files, each under its SHA-256."""
        return self._contents / change_id

    def keep(self, change_id: str, stream: BinaryIO, size: int) -> str:
        """Copy at most `size` bytes: the source may be a file that is still growing."""
        hasher, incoming = hashlib.sha256(), self.contents(change_id) / "incoming"
        with stream, incoming.open("wb") as copy:
            while size and (block := stream.read(min(size, 1024 * 1024))):
                hasher.update(block)
                size -= copy.write(block)
            copy.flush()
            os.fsync(copy.fileno())
        incoming.rename(incoming.with_name(hasher.hexdigest()))
        return hasher.hexdigest()

    def begin(self, record: Record) -> None:
        size = sum(file.stat().st_size for file in self.contents(record.id).iterdir())
        self._database.rows(
            "INSERT INTO changesets"
            " (id, workspace, summary, created_at, undoes, bytes, steps, request, reply)"
            " VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
            *(record.id, record.workspace, record.summary, time.time(), record.undoes, size),
            json.dumps([asdict(step) for step in record.steps]),
            *(astuple(record.receipt) if record.receipt else (None, None)),
        )

    def finish(self, change_id: str) -> None:
        self._database.rows("UPDATE changesets SET landed = 1 WHERE id = ?", change_id)

    def forget(self, change_id: str) -> None:
        self._database.rows("DELETE FROM changesets WHERE id = ?", change_id)
        shutil.rmtree(self.contents(change_id), ignore_errors=True)

    def unfinished(self, workspace: str) -> list[Record]:
        query = "SELECT * FROM changesets WHERE workspace = ? AND NOT landed ORDER BY number DESC"
        return [_record(row) for row in self._database.rows(query, workspace)]

    def find(self, change_id: str) -> Record | None:
        rows = self._database.rows("SELECT * FROM changesets WHERE id = ? AND landed", change_id)
        return _record(rows[0]) if rows else None

    def latest(self, workspaces: Container[str]) -> Iterator[Record]:
        """The newest first. Each is read only when it is reached."""
        for row in self._database.rows("SELECT id, workspace FROM changesets ORDER BY number DESC"):
            if row["workspace"] in workspaces and (record := self.find(row["id"])):
                yield record

    def answered(self, workspace: str, request_sha256: str) -> Record | None:
        query = "SELECT id FROM changesets WHERE workspace = ? AND request = ? ORDER BY number DESC"
        rows = self._database.rows(query, workspace, request_sha256)
        return self.find(rows[0]["id"]) if rows else None

    def undone(self) -> dict[str, str]:
        """Each changeset that stands undone, with the one that did it. An undo can be undone."""
        query = "SELECT id, undoes FROM changesets WHERE undoes NOT NULL AND landed"
        found: dict[str, str] = {}
        for row in self._database.rows(f"{query} ORDER BY number DESC"):
            if row["id"] not in found:
                found.setdefault(row["undoes"], row["id"])
        return found

    def trim(self) -> None:
        """Drop the oldest changesets, and the contents of any that never began."""
        rows = self._database.rows("SELECT id, bytes, landed FROM changesets ORDER BY number DESC")
        total = 0
        for position, row in enumerate(rows):
            total += row["bytes"]
            if row["landed"] and (position >= KEPT_CHANGESETS or total > KEPT_BYTES):
                self.forget(row["id"])
        for stray in set(os.listdir(self._contents)) - {row["id"] for row in rows}:
            shutil.rmtree(self.contents(stray), ignore_errors=True)


def _record(row: sqlite3.Row) -> Record:
    steps = [
        Step(tuple(step["parts"]), _state(step["before"]), _state(step["after"]))
        for step in json.loads(row["steps"])
    ]
    receipt = Receipt(row["request"], row["reply"]) if row["request"] else None
    facts = (row["undoes"], row["created_at"], receipt)
    return Record(row["id"], row["workspace"], row["summary"], steps, *facts)


def _state(stored: dict[str, Any]) -> State:
    return State(Kind(stored["kind"]), stored["sha256"], stored["mode"], stored["mtime_ns"])
