"""Ranks skills for a task: BM25 over name, description and body, adjusted by feedback."""

import math
import re
import sqlite3
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Literal

from hitch.common.database import Database
from hitch.common.values import Value
from hitch.toolsets.skills.catalog import Skill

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

SkillOutcome = Literal["success", "partial", "failure"]

_WEIGHTS = {"name": 5.0, "description": 3.0, "body": 0.5}
_K1, _B = 1.2, 0.75
# A skill with less than this share of the best match is left out, whatever its feedback.
_MIN_RELEVANCE = 0.25
# The most by which feedback raises or lowers a score.
_MAX_FEEDBACK_EFFECT = 0.25
_STOP_WORDS = re.compile(
    r"\b(?:a|about|an|and|any|are|as|at|be|by|can|do|for|from|how|i|if|in|into|is|it|me|my|need"
    r"|of|on|or|our|please|s|should|so|some|that|the|these|this|to|use|want|we|what|when|with"
    r"|you|your)\b",
    re.I,
)
# Chinese and Japanese put no space between words, so each character counts as one.
_UNSPACED = re.compile("([\u3040-\u30ff\u3400-\u9fff])")


class FeedbackCounts(Value):
    success: int = 0
    partial: int = 0
    failure: int = 0

    @property
    def total(self) -> int:
        return self.success + self.partial + self.failure


class FeedbackStore:
    """Counts how each skill has served in one workspace. It stores no text."""

    def __init__(self, folder: Path) -> None:
        self._database = Database(folder / "feedback.db", _MIGRATIONS)

    def counts(self) -> dict[str, FeedbackCounts]:
        rows = self._database.rows("SELECT skill, success, partial, failure FROM feedback")
        return {id_: FeedbackCounts(success=s, partial=p, failure=f) for id_, s, p, f in rows}

    def add(self, skill: str, outcome: SkillOutcome) -> FeedbackCounts:
        """Counts one outcome. At the limit, the skill with the oldest report is dropped."""
        with self._database.transaction():
            before = self.counts().get(skill, FeedbackCounts())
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


def rank_skills(
    skills: Sequence[Skill], task: str, counts: Mapping[str, FeedbackCounts]
) -> list[tuple[Skill, float]]:
    scores = _score_relevance(skills, task)
    least = _MIN_RELEVANCE * max(scores.values(), default=0)
    kept = [(skills[index], score) for index, score in sorted(scores.items()) if score >= least]
    unrated = FeedbackCounts()
    adjusted = [
        (skill, score * _feedback_factor(counts.get(skill.id, unrated))) for skill, score in kept
    ]
    return sorted(adjusted, key=lambda pair: -pair[1])


def _feedback_factor(counts: FeedbackCounts) -> float:
    """Returns the factor for a score. The 2 keeps one report from counting as much as many."""
    return 1 + _MAX_FEEDBACK_EFFECT * (counts.success - counts.failure) / (counts.total + 2)


def _score_relevance(skills: Sequence[Skill], task: str) -> dict[int, float]:
    """Returns the BM25 score of each matching skill, by its index.

    SQLite only splits and stems the words. Its own bm25() gives no weight to a word that half the
    skills have, and among three skills that is most words.
    """
    lengths = {field: [len(getattr(s, field)) for s in skills] for field in _WEIGHTS}
    average = {field: sum(each) / len(each) for field, each in lengths.items() if each}
    frequencies: dict[str, dict[int, float]] = defaultdict(lambda: defaultdict(float))
    for term, index, field, count in _count_occurrences(skills, task):
        relative_length = lengths[field][index] / average[field]
        frequencies[term][index] += _WEIGHTS[field] * count / (1 - _B + _B * relative_length)
    scores: dict[int, float] = defaultdict(float)
    for by_skill in frequencies.values():
        rarity = math.log(1 + (len(skills) - len(by_skill) + 0.5) / (len(by_skill) + 0.5))
        for index, frequency in by_skill.items():
            scores[index] += rarity * frequency * (_K1 + 1) / (frequency + _K1)
    return scores


def _count_occurrences(skills: Sequence[Skill], task: str) -> list[tuple[str, int, str, int]]:
    """Counts each of the task's terms in each field. The task is a row, never an FTS query."""
    with closing(sqlite3.connect(":memory:")) as index:
        index.executescript("""
            CREATE VIRTUAL TABLE skill
                USING fts5(name, description, body, content='', tokenize=porter);
            CREATE VIRTUAL TABLE task USING fts5(text, tokenize=porter);
            CREATE VIRTUAL TABLE found USING fts5vocab(skill, instance);
            CREATE VIRTUAL TABLE wanted USING fts5vocab(task, row);
        """)
        index.executemany(
            "INSERT INTO skill (rowid, name, description, body) VALUES (?, ?, ?, ?)",
            (
                (number, *(_space_out(getattr(skill, field)) for field in _WEIGHTS))
                for number, skill in enumerate(skills)
            ),
        )
        index.execute("INSERT INTO task VALUES (?)", [_space_out(_STOP_WORDS.sub(" ", task))])
        return index.execute(
            "SELECT term, doc, col, count(*) FROM found WHERE term IN (SELECT term FROM wanted)"
            " GROUP BY term, doc, col"
        ).fetchall()


def _space_out(text: str) -> str:
    return _UNSPACED.sub(r" \1 ", text)
