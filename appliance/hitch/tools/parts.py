"""Where a toolset keeps what outlives a call: in hitch's state, never in a project."""

import sqlite3
import threading
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any, TypeVar

from hitch.policy.schema import Toolset
from hitch.workspace.registry import Workspace

_Part = TypeVar("_Part")


class Parts:
    def __init__(self, state: Path) -> None:
        self._folder = state / "toolsets"
        self._lock = threading.RLock()
        self._open: dict[tuple[object, Path], Any] = {}

    def damaged(self) -> dict[str, str]:
        """What SQLite finds wrong, by file. Each is only read."""
        found = {}
        for file in sorted(self._folder.glob("*/*/*.db")):
            try:
                with closing(sqlite3.connect(f"{file.as_uri()}?mode=ro", uri=True)) as database:
                    (found[str(file)],) = database.execute("PRAGMA quick_check(1)").fetchone()
            except sqlite3.DatabaseError as error:
                found[str(file)] = str(error)
        return {file: verdict for file, verdict in found.items() if verdict != "ok"}

    def of(
        self, group: Toolset, workspace: Workspace | None, kind: Callable[[Path], _Part]
    ) -> _Part:
        """The one `kind(folder)` of this workspace, or with None of the whole instance.

        It is opened at its first use, which blocks. If that fails, the next use tries again.
        """
        folder = self._folder / group / (workspace.id if workspace else "instance")
        with self._lock:
            if (kind, folder) not in self._open:
                folder.mkdir(0o700, parents=True, exist_ok=True)
                self._open[kind, folder] = kind(folder)
            part: _Part = self._open[kind, folder]
            return part
