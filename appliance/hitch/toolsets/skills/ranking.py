"""Which skills fit a task: BM25 over name, description and body, then tilted by feedback."""

import math
import re
import sqlite3
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import closing

from hitch.toolsets.skills.feedback import Counts
from hitch.toolsets.skills.shelf import Skill

_WEIGHTS = {"name": 5.0, "description": 3.0, "body": 0.5}
_K1, _B = 1.2, 0.75
# A skill with less than this share of the best match is left out, whatever its feedback.
_RELEVANT = 0.25
# The most by which feedback raises or lowers a score.
_SWAY = 0.25
_FILLERS = re.compile(
    r"\b(?:a|about|an|and|any|are|as|at|be|by|can|do|for|from|how|i|if|in|into|is|it|me|my|need"
    r"|of|on|or|our|please|s|should|so|some|that|the|these|this|to|use|want|we|what|when|with"
    r"|you|your)\b",
    re.I,
)
# Chinese and Japanese put no space between words, so each character counts as one.
_UNSPACED = re.compile("([\u3040-\u30ff\u3400-\u9fff])")


def ranked(
    skills: Sequence[Skill], task: str, counts: Mapping[str, Counts]
) -> list[tuple[Skill, float]]:
    scores = _relevance(skills, task)
    least = _RELEVANT * max(scores.values(), default=0)
    kept = [(skills[index], score) for index, score in sorted(scores.items()) if score >= least]
    tilted = [(skill, score * _tilt(counts.get(skill.id, Counts()))) for skill, score in kept]
    return sorted(tilted, key=lambda pair: -pair[1])


def _tilt(counts: Counts) -> float:
    """The 2 keeps a single report from counting as much as many."""
    return 1 + _SWAY * (counts.success - counts.failure) / (counts.total + 2)


def _relevance(skills: Sequence[Skill], task: str) -> dict[int, float]:
    """SQLite splits and stems. Its own bm25() gives no weight to a word that half the skills
    have, which among three skills is most words."""
    lengths = {field: [len(getattr(s.matter, field)) for s in skills] for field in _WEIGHTS}
    usual = {field: sum(each) / len(each) for field, each in lengths.items() if each}
    frequencies: dict[str, dict[int, float]] = defaultdict(lambda: defaultdict(float))
    for term, index, field, count in _occurrences(skills, task):
        relative_length = lengths[field][index] / usual[field]
        frequencies[term][index] += _WEIGHTS[field] * count / (1 - _B + _B * relative_length)
    scores: dict[int, float] = defaultdict(float)
    for holders in frequencies.values():
        rarity = math.log(1 + (len(skills) - len(holders) + 0.5) / (len(holders) + 0.5))
        for index, frequency in holders.items():
            scores[index] += rarity * frequency * (_K1 + 1) / (frequency + _K1)
    return scores


def _occurrences(skills: Sequence[Skill], task: str) -> list[tuple[str, int, str, int]]:
    """How often each term of the task is in each field. The task is a row, and never a query."""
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
                (number, *(_spaced(getattr(skill.matter, field)) for field in _WEIGHTS))
                for number, skill in enumerate(skills)
            ),
        )
        index.execute("INSERT INTO task VALUES (?)", [_spaced(_FILLERS.sub(" ", task))])
        return index.execute(
            "SELECT term, doc, col, count(*) FROM found WHERE term IN (SELECT term FROM wanted)"
            " GROUP BY term, doc, col"
        ).fetchall()


def _spaced(text: str) -> str:
    return _UNSPACED.sub(r" \1 ", text)
