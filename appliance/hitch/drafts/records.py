"""What is stored about drafts: their records, what each changed file held before, and defaults."""

import json
import os
from collections.abc import Iterable, Iterator
from enum import StrEnum
from pathlib import Path
from typing import NamedTuple

from hitch.common.database import Database
from hitch.common.values import Value
from hitch.workspace.changeset import PathState
from hitch.workspace.root import FileKind

DRAFTS_FILE = "drafts.db"
NAME_PATTERN = r"^[A-Za-z0-9][A-Za-z0-9._-]{0,63}$"
MAX_SUMMARY_CHARS = 4000
MAX_NOTE_CHARS = 1000
KEPT_DEFAULTS = 1000

_FORMATS = [
    """
    CREATE TABLE drafts (
        id TEXT PRIMARY KEY,
        workspace TEXT NOT NULL,
        name TEXT NOT NULL,
        record TEXT NOT NULL,
        UNIQUE (workspace, name)
    );
    CREATE TABLE bases (
        draft TEXT NOT NULL REFERENCES drafts ON DELETE CASCADE,
        path BLOB NOT NULL,
        change_id TEXT NOT NULL,
        kind TEXT NOT NULL,
        sha256 TEXT NOT NULL,
        mode INTEGER NOT NULL,
        UNIQUE (draft, path, change_id)
    );
    CREATE TABLE defaults (
        workspace TEXT NOT NULL,
        grant_id TEXT NOT NULL,
        conversation TEXT NOT NULL,
        -- It outlasts the draft, so that the chat's next write does not land in the owner's folder.
        draft TEXT NOT NULL,
        PRIMARY KEY (workspace, grant_id, conversation)
    )
    """
]


class DraftStatus(StrEnum):
    OPEN = "open"
    SUBMITTED = "submitted"
    # The owner sent it back with a note.
    RETURNED = "returned"
    # These two are not stored. They hold while the owner has all of the draft's work.
    APPLIED = "applied"
    BRANCHED = "branched"


class DraftOpener(NamedTuple):
    """The chat that works in a draft. The conversation is "" if the client names none."""

    grant_id: str
    conversation: str


class GivenHead(Value):
    """The owner's HEAD when a draft was opened or updated."""

    real: str
    # Its id in the draft, which differs if the history holds a hidden file.
    filtered: str


class DraftRecord(Value):
    """It is stored, so a field that is added needs a default."""

    id: str
    name: str
    workspace: str
    # From the workspace's root.
    project: tuple[str, ...]
    client_name: str
    opener: DraftOpener
    # Milliseconds since the epoch.
    created_at: int
    updated_at: int
    status: DraftStatus = DraftStatus.OPEN
    # The model's, and the owner's.
    summary: str | None = None
    note: str | None = None
    # The paths of its .git and of its submodules', from the project.
    repositories: tuple[str, ...] = ()
    heads: tuple[GivenHead, ...] = ()
    history_note: str | None = None
    # The rules under which it was given its files, and what they left out of the history.
    rules_digest: str
    hidden_in_history: tuple[str, ...] = ()
    # From the project. Its journal still has what these files held.
    removed_by_updates: tuple[str, ...] = ()
    # The branch that it was last taken as, and a digest of its work at that time.
    branch: str | None = None
    branched_work: str | None = None
    # That branch's commit, and the owner's commit whose hidden files it has.
    branch_tip: str | None = None
    branch_base: str | None = None


class BaseVersion(NamedTuple):
    """What the owner had at a path before the draft changed it, or got when they applied it."""

    path: str
    state: PathState
    # The change that applied it. Empty for what the draft started from.
    change_id: str = ""


class DraftDatabase:
    def __init__(self, state: Path) -> None:
        self._database = Database(state / DRAFTS_FILE, _FORMATS)

    def close(self) -> None:
        self._database.close()

    def list_records(self) -> list[DraftRecord]:
        rows = self._database.rows("SELECT record FROM drafts")
        return [DraftRecord.model_validate(json.loads(row["record"])) for row in rows]

    def add(self, record: DraftRecord) -> None:
        query = "INSERT INTO drafts VALUES (?, ?, ?, ?)"
        self._database.rows(query, record.id, record.workspace, record.name, _encode(record))

    def save(self, record: DraftRecord) -> None:
        """Does nothing for a draft that has been discarded meanwhile."""
        self._database.rows("UPDATE drafts SET record = ? WHERE id = ?", _encode(record), record.id)

    def delete(self, draft_id: str) -> None:
        self._database.rows("DELETE FROM drafts WHERE id = ?", draft_id)

    def list_bases(self, draft_id: str) -> Iterator[BaseVersion]:
        """Yields them in the order in which they were added."""
        query = "SELECT * FROM bases WHERE draft = ? ORDER BY rowid"
        for row in self._database.rows(query, draft_id):
            state = PathState(FileKind(row["kind"]), row["sha256"], row["mode"])
            yield BaseVersion(os.fsdecode(row["path"]), state, row["change_id"])

    def edit_bases(
        self, draft_id: str, added: Iterable[BaseVersion], removed: Iterable[BaseVersion] = ()
    ) -> None:
        with self._database.transaction():
            for each in removed:
                query = "DELETE FROM bases WHERE draft = ? AND path = ? AND change_id = ?"
                self._database.rows(query, draft_id, os.fsencode(each.path), each.change_id)
            for path, state, change_id in added:
                self._database.rows(
                    "INSERT OR REPLACE INTO bases VALUES (?, ?, ?, ?, ?, ?)",
                    *(draft_id, os.fsencode(path), change_id, state.kind, state.sha256, state.mode),
                )

    def list_defaults(self) -> dict[tuple[str, DraftOpener], str]:
        """Returns the id of each chat's draft, by workspace and chat."""
        return {
            (row["workspace"], DraftOpener(row["grant_id"], row["conversation"])): row["draft"]
            for row in self._database.rows("SELECT * FROM defaults")
        }

    def set_default(self, workspace: str, opener: DraftOpener, draft_id: str | None) -> None:
        with self._database.transaction():
            query = "DELETE FROM defaults WHERE (workspace, grant_id, conversation) = (?, ?, ?)"
            self._database.rows(query, workspace, *opener)
            if draft_id:
                query = "INSERT INTO defaults VALUES (?, ?, ?, ?)"
                self._database.rows(query, workspace, *opener, draft_id)
            self._database.rows(
                "DELETE FROM defaults WHERE rowid <= (SELECT max(rowid) FROM defaults) - ?"
                " AND draft NOT IN (SELECT id FROM drafts)",
                KEPT_DEFAULTS,
            )


def _encode(record: DraftRecord) -> str:
    # Not pydantic's own JSON, which refuses a file name that is not UTF-8.
    return json.dumps(record.model_dump())
