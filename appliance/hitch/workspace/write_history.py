"""Remembers hitch's writes, so that hidden files stay hidden and the model's own stay visible.

It keeps each version of a .gitignore that hitch replaced: what that version hid stays hidden. It
also keeps a digest of each settings file that hitch wrote, since the model knows that content.
"""

import hashlib
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import ClassVar, Self

from hitch.common.database import Database
from hitch.common.values import Value

IGNORE_FILE = ".gitignore"
MAX_IGNORE_BYTES = 256 * 1024
MAX_IGNORE_VERSIONS = 200
KEPT_WRITES = 50_000

_FORMATS = [
    """
    CREATE TABLE ignore_files (folder TEXT, content TEXT, PRIMARY KEY (folder, content));
    CREATE TABLE writes (number INTEGER PRIMARY KEY, digest TEXT NOT NULL UNIQUE)
    """
]


class HistorySnapshot(Value):
    """Holds a copy for the host, which cannot open the bridge's state. It names no path."""

    ignore_files: dict[str, tuple[str, ...]]
    writes: tuple[str, ...]


class WriteHistory:
    """Answers from memory. It also stores what is added, if it has a database."""

    # Stands for an ignore file that is too large or cannot be read. Every settings file counts.
    UNKNOWN: ClassVar[str] = "\0"

    def __init__(
        self, snapshot: HistorySnapshot | None = None, database: Database | None = None
    ) -> None:
        self._database = database
        self._ignore_files = dict(snapshot.ignore_files) if snapshot else {}
        self._writes = set(snapshot.writes if snapshot else ())

    @classmethod
    def open(cls, state: Path) -> Self:
        database = Database(state / "write-history.db", _FORMATS)
        files: dict[str, tuple[str, ...]] = {}
        for folder, content in database.rows("SELECT folder, content FROM ignore_files"):
            files[folder] = (*files.get(folder, ()), content)
        writes = tuple(row["digest"] for row in database.rows("SELECT digest FROM writes"))
        return cls(HistorySnapshot(ignore_files=files, writes=writes), database)

    def take_snapshot(self) -> HistorySnapshot:
        return HistorySnapshot(ignore_files=dict(self._ignore_files), writes=tuple(self._writes))

    def earlier_ignore_files(self, folder: str) -> Sequence[str]:
        return self._ignore_files.get(_digest(folder), ()) if self._ignore_files else ()

    def has_written(self, location: str, sha256: str) -> bool:
        return _digest(location, sha256) in self._writes

    def add_ignore_file(self, folder: str, data: bytes) -> None:
        """Keeps a version. Past a limit it keeps UNKNOWN instead, since forgetting would reveal."""
        known, content = self.earlier_ignore_files(folder), data.decode(errors="replace")
        if content in known:
            return
        if len(data) > MAX_IGNORE_BYTES or len(known) >= MAX_IGNORE_VERSIONS:
            content = self.UNKNOWN
        if self._database:
            query = "INSERT OR IGNORE INTO ignore_files VALUES (?, ?)"
            self._database.rows(query, _digest(folder), content)
        self._ignore_files[_digest(folder)] = tuple(dict.fromkeys((*known, content)))

    def add_writes(self, writes: Iterable[tuple[str, str]]) -> None:
        """Records written files, each by its location and its SHA-256."""
        digests = {_digest(*write) for write in writes} - self._writes
        if digests and self._database:
            with self._database.transaction():
                for digest in digests:
                    self._database.rows("INSERT OR IGNORE INTO writes (digest) VALUES (?)", digest)
                dropped = self._database.rows(
                    "DELETE FROM writes WHERE number <= (SELECT max(number) FROM writes) - ?"
                    " RETURNING digest",
                    KEPT_WRITES,
                )
            self._writes.difference_update(row["digest"] for row in dropped)
        self._writes |= digests


def _digest(*texts: str) -> str:
    return hashlib.sha256(os.fsencode("\0".join(texts))).hexdigest()
