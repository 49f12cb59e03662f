"""Where hitch has committed, so that a start finds the locks that a crash left."""

import os
import sqlite3
from contextlib import suppress
from pathlib import Path

from hitch.database import Database
from hitch.workspace.git.commit.lock import clear_stale_lock
from hitch.workspace.git.layout import Layout

_FORMATS = ["CREATE TABLE visits (git_dir BLOB PRIMARY KEY, common_dir BLOB NOT NULL)"]


class Visits:
    def __init__(self, state: Path) -> None:
        self._database = Database(state / "commits.db", _FORMATS)

    def note(self, layout: Layout) -> None:
        # With no note, a stale lock waits for the next commit.
        with suppress(sqlite3.Error):
            folders = bytes(layout.git_dir), bytes(layout.common_dir)
            self._database.rows("INSERT OR IGNORE INTO visits VALUES (?, ?)", *folders)

    def recover(self) -> None:
        for row in self._database.rows("SELECT git_dir, common_dir FROM visits"):
            clear_stale_lock(*(Path(os.fsdecode(folder)) for folder in row))
        with suppress(sqlite3.Error):
            self._database.rows("DELETE FROM visits")
