"""Executions and their output, on disk."""

import json
import sqlite3
from collections.abc import Collection
from pathlib import Path

from hitch.database import Database
from hitch.identity import Identity
from hitch.sandbox.jobs.execution import Execution
from hitch.sandbox.transcript import Transcript

KEPT_EXECUTIONS = 500
KEPT_BYTES = 256 * 1024 * 1024
# Weighing the table takes as long as a small command does.
TRIM_EVERY = 20

_FORMATS = [
    """
    CREATE TABLE executions (
        number INTEGER PRIMARY KEY,
        id TEXT NOT NULL UNIQUE,
        workspace TEXT NOT NULL,
        is_test INTEGER NOT NULL,
        call TEXT,
        output_size INTEGER NOT NULL,
        execution BLOB NOT NULL,
        output BLOB NOT NULL,
        sources BLOB NOT NULL
    );
    CREATE INDEX undelivered ON executions (call) WHERE call NOT NULL
    """,
    """
    ALTER TABLE executions ADD COLUMN grant_id TEXT;
    ALTER TABLE executions ADD COLUMN is_shared INTEGER NOT NULL DEFAULT 0;
    UPDATE executions
    SET is_shared = json_extract(CAST(execution AS TEXT), '$.reportedBy') IS NOT NULL
    """,
]


class Ledger:
    def __init__(self, state: Path) -> None:
        self._database = Database(state / "executions.db", _FORMATS)
        # No command waits for the disk. A power cut can lose the newest rows, but not the file.
        self._database.rows("PRAGMA synchronous=NORMAL")

    def save(self, execution: Execution, transcript: Transcript, call: str | None = None) -> int:
        """Gives its number in the order of starting."""
        (row,) = self._database.rows(
            "INSERT INTO executions"
            " (id, workspace, is_test, call, output_size, execution, output, sources,"
            " grant_id, is_shared)"
            " VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10) ON CONFLICT (id) DO UPDATE"
            " SET call = ?4, output_size = ?5, execution = ?6, output = ?7, sources = ?8"
            " RETURNING number",
            *(execution.id, execution.workspace, bool(execution.testing), call, transcript.size),
            # Not pydantic's own JSON, which refuses a file name that is not UTF-8.
            json.dumps(execution.model_dump()).encode(),
            *(transcript.kept(), transcript.packed_sources()),
            *(execution.grant_id, execution.is_shared),
        )
        return int(row["number"])

    def release(self, job_id: str) -> None:
        self._database.rows("UPDATE executions SET call = NULL WHERE id = ?", job_id)

    def awaited(self, call: str) -> str | None:
        """The id of the newest job that this call started, and whose result it never got."""
        query = "SELECT id FROM executions WHERE call = ? ORDER BY number DESC LIMIT 1"
        return next((row["id"] for row in self._database.rows(query, call)), None)

    def load(self, job_id: str) -> tuple[Execution, Transcript, str | None] | None:
        for row in self._database.rows("SELECT * FROM executions WHERE id = ?", job_id):
            transcript = Transcript.restored(row["output_size"], row["output"], row["sources"])
            return _execution(row), transcript, row["call"]
        return None

    def latest(
        self, workspace: str, limit: int, identity: Identity, only_tests: bool
    ) -> list[Execution]:
        """Filters as `Execution.is_visible` does, so that others' jobs do not use up `limit`."""
        rows = self._database.rows(
            "SELECT execution FROM executions WHERE workspace = ? AND is_test >= ?"
            " AND (? OR is_shared OR grant_id = ? OR (grant_id IS NULL AND ?))"
            " ORDER BY number DESC LIMIT ?",
            *(workspace, only_tests),
            *(identity.is_owner, identity.grant_id, identity.is_migrated, limit),
        )
        return [_execution(row) for row in rows]

    def trim(self, running: Collection[str]) -> None:
        rows = self._database.rows(
            "SELECT id, length(execution) + length(output) + length(sources) AS bytes"
            " FROM executions ORDER BY number DESC"
        )
        total = 0
        with self._database.transaction():
            for position, row in enumerate(rows):
                total += row["bytes"]
                if (position >= KEPT_EXECUTIONS or total > KEPT_BYTES) and row["id"] not in running:
                    self._database.rows("DELETE FROM executions WHERE id = ?", row["id"])


def _execution(row: sqlite3.Row) -> Execution:
    return Execution.model_validate(json.loads(row["execution"]))
