"""MERGED: write one docstring for this file.

What an observation rests on. The model names jobs, and hitch says how they went.

What the model observed, and what it would learn from that. These values are stored.

Observations on disk, and a lesson's way from candidate to memory or proposal, and back.
"""

import re
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from enum import StrEnum, auto
from pathlib import Path
from typing import TypeVar

from pydantic import ValidationError

from hitch.common import replies
from hitch.common.callers import Scope
from hitch.common.database import Database
from hitch.common.errors import Code, HitchError
from hitch.common.values import Omissible, Value
from hitch.policy.schema import Toolset
from hitch.sandbox.jobs.job import JobRecord, JobStatus
from hitch.tools.framework.tool import Call, Services
from hitch.toolsets.memory import memory_file
from hitch.toolsets.memory.store import MemoryStore
from hitch.workspace.registry import Workspace

MAX_JOBS = 20
COMMAND_CHARS = 300

_JOB_ID = re.compile(r"\bjob_[0-9a-f]{12}\b|^job_\w+$")


class LessonEvidence(Value):
    # Whether hitch itself ran this. It says nothing of whether a lesson follows from it.
    verified: bool
    job_id: Omissible[str] = None
    command: Omissible[str] = None
    status: Omissible[JobStatus] = None
    exit_code: Omissible[int] = None
    # A local agent, whose word the record is.
    reported_by: Omissible[str] = None
    # The model's own words.
    claim: Omissible[str] = None


def collect_evidence(call: Call, untrusted: Sequence[str]) -> list[LessonEvidence]:
    """An id within a sentence is looked up too, and the sentence stays a claim."""
    job_ids = dict.fromkeys(found for text in untrusted for found in _JOB_ID.findall(text))
    if job_ids and Scope.EXECUTION not in call.caller.scopes:
        message = f"Citing a job needs {Scope.EXECUTION}, which this connection was not granted."
        raise HitchError(Code.INSUFFICIENT_SCOPE, message, "Leave the job ids out.")
    if len(job_ids) > MAX_JOBS:
        raise HitchError(Code.TOO_LARGE, f"More than {MAX_JOBS} jobs are cited.", "Cite fewer.")
    runs = (call.find_job(job_id).execution for job_id in job_ids)
    claims = (
        LessonEvidence(verified=False, claim=text) for text in untrusted if text not in job_ids
    )
    return [*map(_describe_job, runs), *claims]


def _describe_job(run: JobRecord) -> LessonEvidence:
    if run.status is JobStatus.RUNNING:
        raise HitchError(Code.CONFLICT, f"{run.id} is still running.", "Wait for it with read_job.")
    command = replies.head(run.command.encode(errors="replace").decode(), COMMAND_CHARS)
    return LessonEvidence(
        verified=run.reported_by is None,
        job_id=run.id,
        command=command + "…" * (len(command) < len(run.command)),
        status=run.status,
        exit_code=run.report.exit_code if run.report else None,
        reported_by=run.reported_by,
    )


MIN_CONFIDENCE = 0.6
MIN_REUSE_POTENTIAL = 0.5
LESSONS_DRAWER = "lessons"


class TaskOutcome(StrEnum):
    SUCCESS = auto()
    PARTIAL = auto()
    FAILURE = auto()


class LessonTarget(StrEnum):
    MEMORY = auto()
    SKILL = auto()
    CAPABILITY = auto()
    GPT = auto()


class LessonStatus(StrEnum):
    CANDIDATE = auto()
    PROPOSED = auto()
    PROMOTED = auto()
    ROLLED_BACK = auto()


class Lesson(Value):
    id: str
    lesson: str
    # Both are the model's own estimates.
    confidence: float
    reuse_potential: float
    target: LessonTarget
    status: LessonStatus = LessonStatus.CANDIDATE
    memory_id: Omissible[str] = None

    @property
    def is_promotable(self) -> bool:
        return self.confidence >= MIN_CONFIDENCE and self.reuse_potential >= MIN_REUSE_POTENTIAL


class Observation(Value):
    id: str
    # Milliseconds since the epoch.
    at: int
    task: str
    outcome: TaskOutcome
    summary: Omissible[str] = None
    skills_used: list[str]
    todo_id: Omissible[str] = None
    # None for a reader who may not see what ran.
    evidence: Omissible[list[LessonEvidence]] = None
    lessons: list[Lesson]


MAX_OBSERVATIONS = 5000
# As JSON, so that any one fits in a reply.
MAX_OBSERVATION_CHARS = 16_000

_MIGRATIONS = [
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


class LearningStore:
    def __init__(self, folder: Path) -> None:
        self._database = Database(folder / "learning.db", _MIGRATIONS)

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

    def count(self, status: LessonStatus | None = None) -> int:
        query = f"SELECT count(*) FROM observations WHERE {_WITH_STATUS}"
        return int(self._database.rows(query, status)[0][0])

    def tally(self) -> dict[str, int]:
        rows = self._database.rows("SELECT status, count(*) FROM lessons GROUP BY status")
        return {status.value: 0 for status in LessonStatus} | dict(map(tuple, rows))

    def latest(self, status: LessonStatus | None, offset: int, limit: int) -> Iterator[Observation]:
        """With `status`, those that have such a lesson."""
        newest = f"SELECT * FROM observations WHERE {_WITH_STATUS} ORDER BY number DESC"
        its = "SELECT body FROM lessons WHERE observation = ? ORDER BY number"
        for row in self._database.rows(f"{newest} LIMIT ?2 OFFSET ?3", status, limit, offset):
            found = [_parse_row(Lesson, each) for each in self._database.rows(its, row["number"])]
            yield _parse_row(Observation, row).model_copy(update={"lessons": found})

    def lesson(self, lesson_id: str) -> Lesson:
        for row in self._database.rows("SELECT body FROM lessons WHERE id = ?", lesson_id):
            return _parse_row(Lesson, row)
        hint = "learning_history gives the ids, as does `hitch memory lessons`."
        raise HitchError(Code.NOT_FOUND, f"No lesson is called {lesson_id!r}.", hint)

    def promote(self, lesson_id: str, store: MemoryStore) -> Lesson:
        lesson = self.lesson(lesson_id)
        if lesson.status is LessonStatus.ROLLED_BACK:
            hint = "If there is new evidence, observe it anew."
            raise HitchError(Code.CONFLICT, f"{lesson.id} was rolled back.", hint)
        if lesson.status is not LessonStatus.CANDIDATE:
            return lesson
        if not lesson.is_promotable:
            message = (
                f"Promotion needs confidence >= {MIN_CONFIDENCE} and reuse_potential >="
                f" {MIN_REUSE_POTENTIAL}. This has {lesson.confidence} and"
                f" {lesson.reuse_potential}."
            )
            raise HitchError(Code.CONFLICT, message, "It stays a candidate.")
        if lesson.target is not LessonTarget.MEMORY:
            return self._move(lesson, LessonStatus.PROPOSED)
        # No evidence goes into the file: the model can write the same words there itself.
        memory_id = f"{LESSONS_DRAWER}/{lesson.id}"
        title = memory_file.one_line(lesson.lesson)[:100] or lesson.id
        header = memory_file.MemoryHeader(title=title, date=memory_file.today())
        store.write({memory_id: memory_file.format_memory(header, lesson.lesson)})
        return self._move(lesson, LessonStatus.PROMOTED, memory_id)

    def revocable(self, lesson_id: str) -> Lesson:
        if (lesson := self.lesson(lesson_id)).status is LessonStatus.CANDIDATE:
            message = f"{lesson.id} was never promoted."
            raise HitchError(Code.CONFLICT, message, "A candidate has no effect to take back.")
        return lesson

    def roll_back(self, lesson_id: str, store: MemoryStore) -> Lesson:
        lesson = self.revocable(lesson_id)
        if lesson.memory_id and lesson.memory_id in store:
            store.remove(lesson.memory_id)
        return self._move(lesson, LessonStatus.ROLLED_BACK)

    def prune(self, everything: bool) -> int:
        """Without `everything`, those with a proposed or promoted lesson stay."""
        query = (
            "DELETE FROM observations WHERE ? OR number NOT IN"
            " (SELECT observation FROM lessons WHERE status IN (?, ?)) RETURNING number"
        )
        with self._writing():
            return len(
                self._database.rows(query, everything, LessonStatus.PROPOSED, LessonStatus.PROMOTED)
            )

    def _move(self, lesson: Lesson, status: LessonStatus, memory_id: str | None = None) -> Lesson:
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


def open_learning_store(services: Services, workspace: Workspace) -> LearningStore:
    return services.parts.of(Toolset.MEMORY, workspace, LearningStore)


def _parse_row(kind: type[_Stored], row: sqlite3.Row) -> _Stored:
    try:
        return kind.model_validate_json(row["body"])
    except ValidationError as error:
        message = "A record in learning.db is damaged. It was left as it is."
        hint = "The owner can delete every observation: `hitch memory prune --all`."
        raise HitchError(Code.STATE_UNREADABLE, message, hint) from error
