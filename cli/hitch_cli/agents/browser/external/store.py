"""Stores chats and sent messages for an external driver, whose protocol has no keys or ids."""

import secrets
import time
from contextlib import closing
from pathlib import Path

from pydantic import Field

from hitch.browser.messages import ChatTurn
from hitch.common.values import Value
from hitch_cli.agents.browser.external.protocol import DriverSession
from hitch_cli.agents.database import SharedDatabase

FOLDER = "outside"
KEPT_DAYS = 90
# For this long, a new chat with no known URL may still be getting its reply.
NO_URL_SECONDS = 3600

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


class ExternalChat(Value):
    id: str
    url: str | None = None
    # The program's name, as `probe` gave it when the tab was opened.
    driver: str | None = None
    session: DriverSession | None = None
    # The most ChatGPT turns seen so far. A page with fewer has not finished loading.
    turn_count: int = Field(default=0, alias="count")
    stability: TurnStability = Field(default=TurnStability(), alias="stillness")

    @property
    def name(self) -> str:
        return f"gpt-control:chat:{self.id}"


class ExternalMessage(Value):
    """A message, stored before the driver is asked to submit it."""

    id: str
    # The number of ChatGPT's turns before it.
    baseline: int
    is_confirmed: bool = False
    reply: ChatTurn | None = None


class ExternalStore(SharedDatabase):
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        super().__init__(folder / "chats.db", _MIGRATIONS, folder / "lock")

    def chat(self, key: str) -> ExternalChat | None:
        query = "SELECT record FROM chats JOIN keys ON chat = id WHERE key = ?"
        return self.record(ExternalChat, query, key)

    def bind(self, key: str, url: str | None, fresh: bool) -> None:
        with self.transaction():
            if not url and not fresh and self.chat(key):
                return
            self._forget_old()
            known = self.rows("SELECT id FROM chats WHERE url = ?", url)
            new = ExternalChat(id=secrets.token_hex(8), url=url)
            chat_id = known[0][0] if known else self.save(new).id
            self.rows("REPLACE INTO keys VALUES (?, ?)", key, chat_id)

    def save(self, chat: ExternalChat, **changes: object) -> ExternalChat:
        chat = chat.model_copy(update=changes)
        self.rows(
            "INSERT INTO chats VALUES (?, ?, ?, ?) ON CONFLICT DO UPDATE"
            " SET url = excluded.url, used = excluded.used, record = excluded.record",
            *(chat.id, chat.url, time.time(), chat.model_dump_json()),
        )
        return chat

    def message(self, chat: ExternalChat, message_id: str | None = None) -> ExternalMessage | None:
        """Returns the message with that id, or without an id the latest."""
        return self.record(
            ExternalMessage,
            "SELECT record FROM sends WHERE chat = ? AND id = coalesce(?, id)"
            " ORDER BY number DESC LIMIT 1",
            *(chat.id, message_id),
        )

    def save_message(
        self, chat: ExternalChat, message: ExternalMessage, **changes: object
    ) -> ExternalMessage:
        message = message.model_copy(update=changes)
        self.rows(
            "INSERT INTO sends (id, chat, record) VALUES (?, ?, ?)"
            " ON CONFLICT DO UPDATE SET record = excluded.record",
            *(message.id, chat.id, message.model_dump_json()),
        )
        return message

    def has_sent(self, url: str) -> bool:
        query = """SELECT 1 FROM sends JOIN chats ON chat = chats.id
            WHERE url = ? OR (url IS NULL AND used > ?) LIMIT 1"""
        return bool(self.rows(query, url, time.time() - NO_URL_SECONDS))

    def lock_file(self, chat_id: str) -> Path:
        return self._folder / f"{chat_id}.lock"

    def _forget_old(self) -> None:
        before = time.time() - KEPT_DAYS * 86400
        for row in self.rows("DELETE FROM chats WHERE used < ? RETURNING id", before):
            self.lock_file(row["id"]).unlink(missing_ok=True)


def may_have_written(state: Path, url: str) -> bool:
    """Returns whether an external driver has sent to `url`, or to a chat that may have that URL."""
    if not (folder := state / FOLDER).exists():
        return False
    with closing(ExternalStore(folder)) as store:
        return store.has_sent(url)
