"""Chats and their checkpoints, on disk. Every agent's process shares the one file."""

import secrets
import time
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, Self

from pydantic import Field

from hitch.database import Database
from hitch.values import Value
from hitch_cli import locks
from hitch_cli.control.c2c.checkpoint import Checkpoint
from hitch_cli.control.c2c.notation import State

KEPT_DAYS = 90

_FORMATS = [
    """
    CREATE TABLE chats (
        key TEXT PRIMARY KEY,
        workspace TEXT NOT NULL,
        agent TEXT NOT NULL,
        task TEXT,
        url TEXT,
        used_ns INTEGER NOT NULL,
        chat TEXT NOT NULL,
        UNIQUE (workspace, agent, task)
    );
    CREATE TABLE directives (turn TEXT PRIMARY KEY)
    """
]


class Sending(Value):
    """A message, stored before it goes. However often it is given, the browser sends it once."""

    id: str = Field(default_factory=lambda: f"c2c-{secrets.token_hex(12)}")
    state: State
    iteration: int
    sha256: str
    is_sent: bool = False
    # The turns after it that the agent has been given.
    delivered: tuple[str, ...] = ()


class Chat(Value):
    """It is stored, so a field that is added needs a default."""

    # The browser's name for it.
    key: str = Field(default_factory=lambda: f"c2c-{secrets.token_hex(12)}")
    workspace: str
    agent: str
    # The session that uses it, or did.
    holder: str | None = None
    url: str | None = None
    title: str | None = None
    has_booted: bool = False
    # It is the user's own, and has had FOLLOW.
    is_followed: bool = False
    is_lost: bool = False
    last: Sending | None = None
    task: Checkpoint | None = None
    used_ns: int = 0

    @property
    def is_blank(self) -> bool:
        return self.url is None and not (self.last and self.last.is_sent)

    @property
    def awaits_reply(self) -> bool:
        return self.last is not None and not self.last.delivered

    def but(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)


class Store:
    def __init__(self, state: Path) -> None:
        state.mkdir(mode=0o700, parents=True, exist_ok=True)
        # Two processes that both found no file would both make its tables.
        with locks.held(state / "tasks.lock"):
            self._database = Database(state / "tasks.db", _FORMATS)
        oldest = time.time_ns() - KEPT_DAYS * 86_400 * 10**9
        self._database.rows("DELETE FROM chats WHERE used_ns < ?", oldest)

    def transaction(self) -> AbstractContextManager[None]:
        return self._database.transaction()

    def chat(self, key: str) -> Chat | None:
        return next(iter(self._chats("key = ?", key)), None)

    def of_task(self, workspace: str, agent: str, task_id: str) -> Chat | None:
        found = self._chats("workspace = ? AND agent = ? AND task = ?", workspace, agent, task_id)
        return next(iter(found), None)

    def latest(self, workspace: str, agent: str | None) -> list[Chat]:
        """With no `agent`, those of every one."""
        return self._chats("workspace = ? AND agent = coalesce(?, agent)", workspace, agent)

    def at(self, url: str) -> list[Chat]:
        return self._chats("url = ?", url)

    def save(self, chat: Chat) -> Chat:
        chat = chat.but(used_ns=time.time_ns())
        self._database.rows(
            "INSERT INTO chats VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7)"
            " ON CONFLICT (key) DO UPDATE SET task = ?4, url = ?5, used_ns = ?6, chat = ?7",
            *(chat.key, chat.workspace, chat.agent, chat.task and chat.task.task_id),
            *(chat.url, chat.used_ns, chat.model_dump_json()),
        )
        return chat

    def forget(self, chat: Chat) -> None:
        self._database.rows("DELETE FROM chats WHERE key = ?", chat.key)

    def take_directive(self, turn: str) -> bool:
        """True for the first to ask about this user's turn, in any process and for ever."""
        query = "INSERT OR IGNORE INTO directives VALUES (?) RETURNING turn"
        return bool(self._database.rows(query, turn))

    def _chats(self, condition: str, *parameters: object) -> list[Chat]:
        query = f"SELECT chat FROM chats WHERE {condition} ORDER BY used_ns DESC"
        rows = self._database.rows(query, *parameters)
        return [Chat.model_validate_json(row["chat"]) for row in rows]
