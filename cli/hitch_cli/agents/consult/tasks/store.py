"""Stores chats and their tasks' checkpoints, in one database that all agents' processes share.

The models here are stored as JSON, so a new field needs a default.
"""

import secrets
import time
from pathlib import Path
from typing import Any, Self

from pydantic import Field

from hitch.common.values import Value
from hitch_cli.agents.c2c import MessageState, TaskPhase, WaitingFor
from hitch_cli.agents.database import SharedDatabase

GOAL_CHARS = 500
PROGRESS_CHARS = 800
ISSUES_CHARS = 800
STEP_CHARS = 400
KEPT_DAYS = 90

_MIGRATIONS = [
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


class TaskCheckpoint(Value):
    """A task's progress: enough to resume it in a new chat."""

    task_id: str
    iteration: int = Field(default=0, ge=0)
    # None until the task has begun.
    protocol_state: TaskPhase | None = None
    waiting_for: WaitingFor = WaitingFor.NONE
    original_goal: str = ""
    completed_subtasks: str = ""
    known_issues: str = ""
    next_expected_step: str = ""
    # When this iteration's work was given, in milliseconds since the epoch.
    planned_at: int = 0

    @property
    def has_work(self) -> bool:
        """Whether the agent has this iteration still to report."""
        working = (TaskPhase.PLAN_RECEIVED, TaskPhase.EXECUTING, TaskPhase.EXECUTED_LOCAL)
        return self.protocol_state in working

    def replace(self, **changes: Any) -> Self:
        """Returns a changed copy, with texts cut to their limits. Progress keeps its end."""
        new = self.model_copy(update=changes)
        fitted = {
            "original_goal": _single_line(new.original_goal)[:GOAL_CHARS],
            "completed_subtasks": _single_line(new.completed_subtasks)[-PROGRESS_CHARS:],
            "known_issues": _single_line(new.known_issues)[:ISSUES_CHARS],
            "next_expected_step": _single_line(new.next_expected_step)[:STEP_CHARS],
        }
        return new.model_copy(update=fitted)


class StoredMessage(Value):
    """A message, stored before it is sent. The browser sends each id only once."""

    id: str = Field(default_factory=lambda: f"c2c-{secrets.token_hex(12)}")
    state: MessageState
    iteration: int
    sha256: str
    is_sent: bool = False
    # The ids of the replies that the agent has been given.
    delivered: tuple[str, ...] = ()


class TaskChat(Value):
    """A ChatGPT conversation, and the task that it holds."""

    # The driver's key for it.
    key: str = Field(default_factory=lambda: f"c2c-{secrets.token_hex(12)}")
    workspace: str
    agent: str
    # The session that uses it, or did.
    holder: str | None = None
    url: str | None = None
    title: str | None = None
    has_booted: bool = False
    # It is the user's own chat, and has been sent FOLLOW.
    is_followed: bool = False
    is_lost: bool = False
    last: StoredMessage | None = None
    task: TaskCheckpoint | None = None
    used_ns: int = 0

    @property
    def is_blank(self) -> bool:
        return self.url is None and not (self.last and self.last.is_sent)

    @property
    def awaits_reply(self) -> bool:
        return self.last is not None and not self.last.delivered

    def replace(self, **changes: Any) -> Self:
        """Returns a changed copy."""
        return self.model_copy(update=changes)


class TaskStore(SharedDatabase):
    def __init__(self, state: Path) -> None:
        state.mkdir(mode=0o700, parents=True, exist_ok=True)
        super().__init__(state / "tasks.db", _MIGRATIONS, state / "tasks.lock")
        oldest = time.time_ns() - KEPT_DAYS * 86_400 * 10**9
        self.rows("DELETE FROM chats WHERE used_ns < ?", oldest)

    def chat(self, key: str) -> TaskChat | None:
        return next(iter(self._chats("key = ?", key)), None)

    def reload(self, chat: TaskChat) -> TaskChat:
        """Returns the chat as it is stored now, or unchanged if it has been deleted."""
        return self.chat(chat.key) or chat

    def of_task(self, workspace: str, agent: str, task_id: str) -> TaskChat | None:
        found = self._chats("workspace = ? AND agent = ? AND task = ?", workspace, agent, task_id)
        return next(iter(found), None)

    def latest(self, workspace: str, agent: str | None) -> list[TaskChat]:
        """Returns an agent's chats, or with None every agent's, the latest first."""
        return self._chats("workspace = ? AND agent = coalesce(?, agent)", workspace, agent)

    def at(self, url: str) -> list[TaskChat]:
        return self._chats("url = ?", url)

    def save(self, chat: TaskChat) -> TaskChat:
        chat = chat.replace(used_ns=time.time_ns())
        self.rows(
            "INSERT INTO chats VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7)"
            " ON CONFLICT (key) DO UPDATE SET task = ?4, url = ?5, used_ns = ?6, chat = ?7",
            *(chat.key, chat.workspace, chat.agent, chat.task and chat.task.task_id),
            *(chat.url, chat.used_ns, chat.model_dump_json()),
        )
        return chat

    def forget(self, chat: TaskChat) -> None:
        self.rows("DELETE FROM chats WHERE key = ?", chat.key)

    def take_directive(self, turn: str) -> bool:
        """Returns True only to the first caller for this user turn, in any process."""
        query = "INSERT OR IGNORE INTO directives VALUES (?) RETURNING turn"
        return bool(self.rows(query, turn))

    def _chats(self, condition: str, *parameters: object) -> list[TaskChat]:
        query = f"SELECT chat FROM chats WHERE {condition} ORDER BY used_ns DESC"
        return self.records(TaskChat, query, *parameters)


def _single_line(text: str) -> str:
    """Joins a text into one line, so that no part of it can pass for a header in a HANDOFF."""
    return " ".join(text.encode(errors="replace").decode().replace("\0", " ").split())
