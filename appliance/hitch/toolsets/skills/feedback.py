"""How each skill has served in one workspace: three counts, and no text."""

from pathlib import Path
from typing import Literal

from hitch.database import Database
from hitch.values import Value

MAX_COUNTED = 2000
_MIGRATIONS = (
    """CREATE TABLE feedback (
        turn INTEGER PRIMARY KEY AUTOINCREMENT,
        skill TEXT NOT NULL UNIQUE,
        success INTEGER NOT NULL,
        partial INTEGER NOT NULL,
        failure INTEGER NOT NULL
    )""",
)

Outcome = Literal["success", "partial", "failure"]


class Counts(Value):
    success: int = 0
    partial: int = 0
    failure: int = 0

    @property
    def total(self) -> int:
        return self.success + self.partial + self.failure


class Feedback:
    def __init__(self, folder: Path) -> None:
        self._database = Database(folder / "feedback.db", _MIGRATIONS)

    def counts(self) -> dict[str, Counts]:
        rows = self._database.rows("SELECT skill, success, partial, failure FROM feedback")
        return {id_: Counts(success=s, partial=p, failure=f) for id_, s, p, f in rows}

    def add(self, skill: str, outcome: Outcome) -> Counts:
        """At the cap, the skill that has gone longest without a report makes room."""
        with self._database.transaction():
            before = self.counts().get(skill, Counts())
            now = before.model_copy(update={outcome: getattr(before, outcome) + 1})
            self._database.rows(
                "REPLACE INTO feedback (skill, success, partial, failure) VALUES (?, ?, ?, ?)",
                *(skill, now.success, now.partial, now.failure),
            )
            self._database.rows(
                "DELETE FROM feedback WHERE turn IN"
                " (SELECT turn FROM feedback ORDER BY turn DESC LIMIT -1 OFFSET ?)",
                MAX_COUNTED,
            )
        return now
