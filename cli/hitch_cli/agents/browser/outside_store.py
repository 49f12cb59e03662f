"""What hitch remembers for an outside driver, whose protocol has no keys and no message ids."""

import secrets
import time
from contextlib import closing
from pathlib import Path

from hitch.browser.messages import ChatTurn
from hitch.common.database import Database
from hitch.common.values import Value
from hitch_cli.agents.browser.outside_protocol import DriverSession
from hitch_cli.common import locks

FOLDER = "outside"
KEPT_DAYS = 90
# For so long, a new chat whose address is not known may still be having its reply.
UNADDRESSED_SECONDS = 3600

_MIGRATIONS = [
    """
    CREATE TABLE chats (id TEXT PRIMARY KEY, url TEXT, used REAL NOT NULL, record TEXT NOT NULL);
    CREATE TABLE keys (key TEXT PRIMARY KEY, chat TEXT NOT NULL REFERENCES chats ON DELETE CASCADE);
    CREATE TABLE sends (
        number INTEGER PRIMARY KEY,
        id TEXT NOT NULL,
        chat TEXT NOT NULL REFERENCES chats ON DELETE CASCADE,
        record TEXT NOT NULL,
        UNIQUE (chat, id)
    )
    """
]


class TurnStability(Value):
    """How often the page has shown the same last turn."""

    sha256: str = ""
    repeats: int = 0
    counted_at: float = 0


class OutsideChat(Value):
    id: str
    url: str | None = None
    # As `probe` named it when the tab was opened.
    driver: str | None = None
    session: DriverSession | None = None
    # The most turns of ChatGPT's that it has shown. A page with fewer has not loaded yet.
    count: int = 0
    stillness: TurnStability = TurnStability()

    @property
    def name(self) -> str:
        return f"gpt-control:chat:{self.id}"


class OutsideMessage(Value):
    """On record before the driver is asked to submit it."""

    id: str
    # ChatGPT's turns before it.
    baseline: int
    is_confirmed: bool = False
    reply: ChatTurn | None = None


class OutsideStore:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        with locks.hold(folder / "lock"):
            self._database = Database(folder / "chats.db", _MIGRATIONS)

    def chat(self, key: str) -> OutsideChat | None:
        query = "SELECT record FROM chats JOIN keys ON chat = id WHERE key = ?"
        rows = self._database.rows(query, key)
        return OutsideChat.model_validate_json(rows[0][0]) if rows else None

    def bind(self, key: str, url: str | None, fresh: bool) -> None:
        with self._database.transaction():
            if not url and not fresh and self.chat(key):
                return
            self._forget_old()
            known = self._database.rows("SELECT id FROM chats WHERE url = ?", url)
            chat_id = (
                known[0][0]
                if known
                else self.save(OutsideChat(id=secrets.token_hex(8), url=url)).id
            )
            self._database.rows("REPLACE INTO keys VALUES (?, ?)", key, chat_id)

    def save(self, chat: OutsideChat, **changes: object) -> OutsideChat:
        chat = chat.model_copy(update=changes)
        self._database.rows(
            "INSERT INTO chats VALUES (?, ?, ?, ?) ON CONFLICT DO UPDATE"
            " SET url = excluded.url, used = excluded.used, record = excluded.record",
            *(chat.id, chat.url, time.time(), chat.model_dump_json()),
        )
        return chat

    def send(self, chat: OutsideChat, message_id: str | None = None) -> OutsideMessage | None:
        """With no id, the latest."""
        rows = self._database.rows(
            "SELECT record FROM sends WHERE chat = ? AND id = coalesce(?, id)"
            " ORDER BY number DESC LIMIT 1",
            *(chat.id, message_id),
        )
        return OutsideMessage.model_validate_json(rows[0][0]) if rows else None

    def record(self, chat: OutsideChat, send: OutsideMessage, **changes: object) -> OutsideMessage:
        send = send.model_copy(update=changes)
        self._database.rows(
            "INSERT INTO sends (id, chat, record) VALUES (?, ?, ?)"
            " ON CONFLICT DO UPDATE SET record = excluded.record",
            *(send.id, chat.id, send.model_dump_json()),
        )
        return send

    def has_sent(self, url: str) -> bool:
        query = """SELECT 1 FROM sends JOIN chats ON chat = chats.id
            WHERE url = ? OR (url IS NULL AND used > ?) LIMIT 1"""
        return bool(self._database.rows(query, url, time.time() - UNADDRESSED_SECONDS))

    def close(self) -> None:
        self._database.close()

    def lock_file(self, chat_id: str) -> Path:
        return self._folder / f"{chat_id}.lock"

    def _forget_old(self) -> None:
        before = time.time() - KEPT_DAYS * 86400
        for row in self._database.rows("DELETE FROM chats WHERE used < ? RETURNING id", before):
            self.lock_file(row["id"]).unlink(missing_ok=True)


def may_have_written(folder: Path, url: str) -> bool:
    """Whether hitch has sent through an outside driver to `url`, or to a chat that may be it."""
    if not folder.exists():
        return False
    with closing(OutsideStore(folder)) as state:
        return state.has_sent(url)
