"""Observations on disk, and a lesson's way from candidate to memory or proposal, and back."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

from pydantic import ValidationError

from hitch.database import Database
from hitch.errors import Code, HitchError
from hitch.policy.schema import Toolset
from hitch.tools.tool import Services
from hitch.toolsets.memory import lessons, memory
from hitch.toolsets.memory.lessons import Lesson, Observation, Status, Target
from hitch.toolsets.memory.store import Memories
from hitch.values import Value
from hitch.workspace.registry import Workspace

MAX_OBSERVATIONS = 5000
# As JSON, so that any one fits in a reply.
MAX_OBSERVATION_CHARS = 16_000

_FORMATS = [
    """
    CREATE TABLE observations (number INTEGER PRIMARY KEY, body TEXT NOT NULL);
    CREATE TABLE lessons (
        number INTEGER PRIMARY KEY,
        id TEXT NOT NULL UNIQUE,
        observation INTEGER NOT NULL REFERENCES observations ON DELETE CASCADE,
        status TEXT NOT NULL,
        body TEXT NOT NULL
    );
    CREATE INDEX lessons_of ON lessons (observation)
    """
]
_WITH_STATUS = "?1 IS NULL OR number IN (SELECT observation FROM lessons WHERE status = ?1)"

_Stored = TypeVar("_Stored", bound=Value)


class Learning:
    def __init__(self, folder: Path) -> None:
        self._database = Database(folder / "learning.db", _FORMATS)

    def add(self, observation: Observation) -> None:
        if len(observation.model_dump_json()) > MAX_OBSERVATION_CHARS:
            message = f"An observation holds at most {MAX_OBSERVATION_CHARS:,} characters."
            raise HitchError(Code.TOO_LARGE, message, "Shorten it, or make two.")
        body = observation.model_copy(update={"lessons": []}).model_dump_json()
        with self._writing():
            if self.count() >= MAX_OBSERVATIONS:
                message = f"A workspace keeps at most {MAX_OBSERVATIONS:,} observations."
                raise HitchError(Code.TOO_LARGE, message, "The owner can run `hitch memory prune`.")
            insert = "INSERT INTO observations (body) VALUES (?) RETURNING number"
            ((number,),) = self._database.rows(insert, body)
            for each in observation.lessons:
                self._database.rows(
                    "INSERT INTO lessons (id, observation, status, body) VALUES (?, ?, ?, ?)",
                    *(each.id, number, each.status, each.model_dump_json()),
                )

    def count(self, status: Status | None = None) -> int:
        query = f"SELECT count(*) FROM observations WHERE {_WITH_STATUS}"
        return int(self._database.rows(query, status)[0][0])

    def tally(self) -> dict[str, int]:
        rows = self._database.rows("SELECT status, count(*) FROM lessons GROUP BY status")
        return {status.value: 0 for status in Status} | dict(map(tuple, rows))

    def latest(self, status: Status | None, offset: int, limit: int) -> Iterator[Observation]:
        """With `status`, those that have such a lesson."""
        newest = f"SELECT * FROM observations WHERE {_WITH_STATUS} ORDER BY number DESC"
        its = "SELECT body FROM lessons WHERE observation = ? ORDER BY number"
        for row in self._database.rows(f"{newest} LIMIT ?2 OFFSET ?3", status, limit, offset):
            found = [_read(Lesson, each) for each in self._database.rows(its, row["number"])]
            yield _read(Observation, row).model_copy(update={"lessons": found})

    def lesson(self, lesson_id: str) -> Lesson:
        for row in self._database.rows("SELECT body FROM lessons WHERE id = ?", lesson_id):
            return _read(Lesson, row)
        hint = "learning_history gives the ids, as does `hitch memory lessons`."
        raise HitchError(Code.NOT_FOUND, f"No lesson is called {lesson_id!r}.", hint)

    def promote(self, lesson_id: str, store: Memories) -> Lesson:
        lesson = self.lesson(lesson_id)
        if lesson.status is Status.ROLLED_BACK:
            hint = "If there is new evidence, observe it anew."
            raise HitchError(Code.CONFLICT, f"{lesson.id} was rolled back.", hint)
        if lesson.status is not Status.CANDIDATE:
            return lesson
        if not lesson.is_promotable:
            message = (
                f"Promotion needs confidence >= {lessons.MIN_CONFIDENCE} and reuse_potential >="
                f" {lessons.MIN_REUSE_POTENTIAL}. This has {lesson.confidence} and"
                f" {lesson.reuse_potential}."
            )
            raise HitchError(Code.CONFLICT, message, "It stays a candidate.")
        if lesson.target is not Target.MEMORY:
            return self._move(lesson, Status.PROPOSED)
        # No evidence goes into the file: the model can write the same words there itself.
        memory_id = f"{lessons.DRAWER}/{lesson.id}"
        title = memory.one_line(lesson.lesson)[:100] or lesson.id
        header = memory.Header(title=title, date=memory.today())
        store.write({memory_id: memory.written(header, lesson.lesson)})
        return self._move(lesson, Status.PROMOTED, memory_id)

    def revocable(self, lesson_id: str) -> Lesson:
        if (lesson := self.lesson(lesson_id)).status is Status.CANDIDATE:
            message = f"{lesson.id} was never promoted."
            raise HitchError(Code.CONFLICT, message, "A candidate has no effect to take back.")
        return lesson

    def roll_back(self, lesson_id: str, store: Memories) -> Lesson:
        lesson = self.revocable(lesson_id)
        if lesson.memory_id and lesson.memory_id in store:
            store.remove(lesson.memory_id)
        return self._move(lesson, Status.ROLLED_BACK)

    def prune(self, everything: bool) -> int:
        """Without `everything`, those with a proposed or promoted lesson stay."""
        query = (
            "DELETE FROM observations WHERE ? OR number NOT IN"
            " (SELECT observation FROM lessons WHERE status IN (?, ?)) RETURNING number"
        )
        with self._writing():
            return len(self._database.rows(query, everything, Status.PROPOSED, Status.PROMOTED))

    def _move(self, lesson: Lesson, status: Status, memory_id: str | None = None) -> Lesson:
        moved = lesson.model_copy(update={"status": status, "memory_id": memory_id})
        with self._writing():
            query = "UPDATE lessons SET status = ?, body = ? WHERE id = ?"
            self._database.rows(query, status, moved.model_dump_json(), lesson.id)
        return moved

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            with self._database.transaction():
                yield
        except sqlite3.OperationalError as error:
            hint = "The owner should check the free space of hitch's state."
            raise HitchError(Code.WRITE_FAILED, f"It was not saved: {error}.", hint) from error


def learning_of(services: Services, workspace: Workspace) -> Learning:
    return services.parts.of(Toolset.MEMORY, workspace, Learning)


def _read(kind: type[_Stored], row: sqlite3.Row) -> _Stored:
    try:
        return kind.model_validate_json(row["body"])
    except ValidationError as error:
        message = "A record in learning.db is damaged. It was left as it is."
        hint = "The owner can delete every observation: `hitch memory prune --all`."
        raise HitchError(Code.STATE_UNREADABLE, message, hint) from error
