"""Stores each key's conversation, and what hitch has sent. No message's text is kept."""

import hashlib
import struct
from collections.abc import Iterable, Sequence
from dataclasses import astuple, dataclass
from itertools import islice
from pathlib import Path

from hitch.browser.dom import ShownTurn
from hitch.common.database import Database
from hitch.common.errors import Code, HitchError

FILTER_BYTES = 1 << 20

MAX_BINDINGS = 100_000
MAX_SENDS = 10_000

_MIGRATIONS = [
    """
    CREATE TABLE bindings (key TEXT PRIMARY KEY, url TEXT NOT NULL);
    CREATE TABLE sends (
        id TEXT PRIMARY KEY, digest TEXT NOT NULL, likeness TEXT NOT NULL, url TEXT,
        preceding TEXT, model TEXT, clicked INTEGER NOT NULL, turn_id TEXT, stopped INTEGER NOT NULL
    );
    CREATE INDEX sends_by_likeness ON sends (likeness);
    CREATE INDEX sends_by_turn ON sends (turn_id);
    CREATE TABLE forgotten (only INTEGER PRIMARY KEY CHECK (only = 1), bits BLOB NOT NULL)
    """
]


@dataclass(frozen=True)
class SendRecord:
    id: str
    digest: str
    likeness: str
    url: str | None
    # The user's turn before it. None for the first of a conversation.
    preceding: str | None
    model: str | None = None
    # Stored before the click, so it means that the message may have gone.
    clicked: bool = False
    turn_id: str | None = None
    # hitch cut its reply short.
    stopped: bool = False

    def find_turn(self, user_turns: Sequence[ShownTurn]) -> ShownTurn | None:
        """Finds this message's turn by position and text, since an older one may read the same."""
        alike = (
            turn
            for before, turn in _with_previous_ids(user_turns)
            if before == self.preceding and likeness(turn.text) == self.likeness
        )
        return next(alike, None)


class ChatStore:
    def __init__(self, file: Path, max_sends: int = MAX_SENDS) -> None:
        self._max_sends = max_sends
        self._database = Database(file, _MIGRATIONS)
        stored = self._database.rows("SELECT bits FROM forgotten")
        self._forgotten = BloomFilter(stored[0]["bits"] if stored else None)

    def close(self) -> None:
        self._database.close()

    def bound(self, key: str) -> str | None:
        rows = self._database.rows("SELECT url FROM bindings WHERE key = ?", key)
        return rows[0]["url"] if rows else None

    def bind(self, key: str, url: str, sends: Sequence[str] = ()) -> None:
        """Binds a key to a URL. `sends` went to the conversation before it had that URL."""
        with self._database.transaction():
            self._database.rows("REPLACE INTO bindings VALUES (?, ?)", key, url)
            self._database.rows(
                "DELETE FROM bindings WHERE rowid <= last_insert_rowid() - ?", MAX_BINDINGS
            )
            for send in sends:
                self._database.rows("UPDATE sends SET url = ? WHERE id = ?", url, send)

    def unbind(self, key: str) -> None:
        self._database.rows("DELETE FROM bindings WHERE key = ?", key)

    def sent(self, message_id: str) -> SendRecord | None:
        """Returns the message's record, if it may have been sent."""
        rows = self._database.rows("SELECT * FROM sends WHERE id = ? AND clicked", message_id)
        if not rows and f"id {message_id}" in self._forgotten:
            raise HitchError(
                Code.INVALID_ARGUMENTS,
                "That message was sent too long ago to be looked up, and is not sent again.",
                "Send a new message.",
            )
        return SendRecord(**rows[0]) if rows else None

    def record(self, send: SendRecord) -> None:
        with self._database.transaction():
            # A draft that is replaced may still be in a composer, where a person can send it.
            for old in self._database.rows("SELECT * FROM sends WHERE id = ?", send.id):
                if old["likeness"] != send.likeness:
                    self._forget([SendRecord(**old)])
            self._database.rows(f"REPLACE INTO sends VALUES ({', '.join('?' * 9)})", *astuple(send))
            if self._database.rows("SELECT count(*) FROM sends")[0][0] > self._max_sends:
                oldest = self._database.rows(
                    "SELECT * FROM sends ORDER BY rowid LIMIT ?", self._max_sends // 10 + 1
                )
                self._forget([SendRecord(**row) for row in oldest])

    def confirm(self, message_id: str, turn_id: str) -> None:
        self._database.rows("UPDATE sends SET turn_id = ? WHERE id = ?", turn_id, message_id)

    def mark_stopped(self, turn_id: str) -> None:
        self._database.rows("UPDATE sends SET stopped = 1 WHERE turn_id = ?", turn_id)

    def by_hitch(self, url: str | None, user_turns: Sequence[ShownTurn]) -> set[str]:
        """Returns the ids of the turns that hitch sent, or may have."""
        return {
            turn.id
            for before, turn in _with_previous_ids(user_turns)
            if self._is_ours(url, before, turn)
        }

    def _is_ours(self, url: str | None, before: str | None, turn: ShownTurn) -> bool:
        like = likeness(turn.text)
        # The last case is a click whose turn was never seen: whatever took its place counts.
        return bool(
            self._database.rows(
                """SELECT 1 FROM sends WHERE turn_id = ? OR likeness = ?
                OR (turn_id IS NULL AND clicked AND url IS ? AND preceding IS ?) LIMIT 1""",
                *(turn.id, like, url, before),
            )
        ) or any(
            trace in self._forgotten
            for trace in (f"turn {turn.id}", f"like {like}", f"place {url} {before}")
        )

    def _forget(self, sends: Sequence[SendRecord]) -> None:
        """Deletes sends. The filter keeps enough to refuse their ids and know their turns."""
        for send in sends:
            self._forgotten.add(f"like {send.likeness}")
            if send.clicked:
                place = f"place {send.url} {send.preceding}"
                self._forgotten.add(f"id {send.id}")
                self._forgotten.add(f"turn {send.turn_id}" if send.turn_id else place)
            self._database.rows("DELETE FROM sends WHERE id = ?", send.id)
        self._database.rows("REPLACE INTO forgotten VALUES (1, ?)", self._forgotten.bits)


def digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def likeness(text: str) -> str:
    """Returns a digest that is equal for a message and its turn.

    The page may respace, render or shorten the text.
    """
    return digest("".join(islice(filter(str.isalnum, text), 200)))


def _with_previous_ids(user_turns: Sequence[ShownTurn]) -> Iterable[tuple[str | None, ShownTurn]]:
    """Pairs each turn with the id of the one before it."""
    return zip([None, *(turn.id for turn in user_turns)], user_turns, strict=False)


class BloomFilter:
    """Holds a set in a fixed size. It may wrongly say yes, and never wrongly says no.

    Pruned sends must be recognized for ever, and a table of them would grow without limit.
    """

    def __init__(self, bits: bytes | None = None) -> None:
        self.bits = bytearray(bits or FILTER_BYTES)

    def add(self, item: str) -> None:
        for byte, bit in _bit_positions(item):
            self.bits[byte] |= 1 << bit

    def __contains__(self, item: str) -> bool:
        return all(self.bits[byte] >> bit & 1 for byte, bit in _bit_positions(item))


def _bit_positions(item: str) -> list[tuple[int, int]]:
    numbers = struct.unpack(">8I", hashlib.sha256(item.encode()).digest())
    return [divmod(number % (FILTER_BYTES * 8), 8) for number in numbers]
