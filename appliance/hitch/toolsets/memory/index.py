"""The full-text index. It is never on disk, so it cannot be damaged or outlive a deleted text."""

import sqlite3
from itertools import count

from hitch.toolsets.memory import words
from hitch.toolsets.memory.memory import Memory

# So many matches are scored in about a millisecond.
FEW = 1000

_TABLE = "CREATE VIRTUAL TABLE words USING fts5(title, labels, body, content='', tokenize=porter)"
_ADD = "INSERT INTO words (rowid, title, labels, body) VALUES (?, ?, ?, ?)"
_REMOVE = "INSERT INTO words (words, rowid, title, labels, body) VALUES ('delete', ?, ?, ?, ?)"
_BEST = (
    "SELECT rowid, NULL FROM words WHERE words MATCH ?"
    " ORDER BY bm25(words, 10, 4, 1), rowid DESC LIMIT ?"
)
_BEYOND = "SELECT rowid FROM words WHERE words MATCH ? LIMIT 1 OFFSET ?"


class Index:
    """For one thread at a time."""

    def __init__(self) -> None:
        self._database = sqlite3.connect(":memory:", check_same_thread=False)
        self._database.execute(_TABLE)
        self._numbers = count(1)
        self._rows: dict[str, int] = {}
        self._memories: dict[int, Memory] = {}

    def get(self, memory_id: str) -> Memory | None:
        return self._memories.get(self._rows.get(memory_id, 0))

    def all(self) -> list[Memory]:
        return list(self._memories.values())

    def add(self, memory: Memory) -> None:
        row = self._rows[memory.id] = next(self._numbers)
        self._memories[row] = memory
        self._database.execute(_ADD, (row, *_columns(memory)))

    def remove(self, memory_id: str) -> None:
        if row := self._rows.pop(memory_id, None):
            self._database.execute(_REMOVE, (row, *_columns(self._memories.pop(row))))

    def commit(self) -> None:
        self._database.commit()

    def best(self, terms: list[str], limit: int) -> list[Memory]:
        """Of those that hold any of the terms."""
        phrases = [f'"{words.spaced(term)}"' for term in terms]
        common = [phrase for phrase in phrases if self._is_common(phrase)]
        telling = [phrase for phrase in phrases if phrase not in common]
        rows: dict[int, None] = {}
        # bm25 gives next to no weight to a word that most hold, and scoring them all is slow.
        for wanted in (telling, [f"title: {phrase}" for phrase in common], common):
            if wanted and len(rows) < limit:
                rows |= dict(self._database.execute(_BEST, (" OR ".join(wanted), limit)))
        return [self._memories[row] for row in rows][:limit]

    def _is_common(self, phrase: str) -> bool:
        most = max(len(self._rows) // 2, FEW)
        return bool(self._database.execute(_BEYOND, (phrase, most)).fetchall())


def _columns(memory: Memory) -> tuple[str, ...]:
    labels = " ".join((memory.chapter, *memory.tags))
    return tuple(map(words.spaced, (memory.title, labels, memory.content)))
