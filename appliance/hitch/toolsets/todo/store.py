"""A workspace's tasks."""

import secrets
import sqlite3
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from hitch.database import Database
from hitch.errors import Code, HitchError
from hitch.policy.schema import Toolset
from hitch.replies import CONTENT_CHARS
from hitch.tools.tool import Services
from hitch.toolsets.todo.todo import Status, Todo
from hitch.workspace.registry import Workspace

MAX_TODOS = 5000

_MIGRATIONS = (
    """CREATE TABLE todos (
        turn INTEGER PRIMARY KEY AUTOINCREMENT,  -- a change writes the row anew, so it comes last
        id TEXT NOT NULL UNIQUE,
        status TEXT NOT NULL,
        words TEXT NOT NULL,  -- title and description in one case, to search
        todo TEXT NOT NULL
    )""",
)
_CHOSEN = """FROM todos WHERE (?1 IS NULL OR status = ?1) AND instr(words, ?2)
    AND (?3 IS NULL OR ?3 IN (SELECT value FROM json_each(todo, '$.tags')))"""


@dataclass(frozen=True)
class Choice:
    status: Status | None = None
    query: str = ""
    tag: str | None = None


class Todos:
    def __init__(self, folder: Path) -> None:
        self._database = Database(folder / "todos.db", _MIGRATIONS)

    def add(self, fields: Mapping[str, Any]) -> Todo:
        now, name = _now(), f"todo_{secrets.token_hex(6)}"
        todo = Todo(id=name, status="open", created_at=now, updated_at=now, **fields)
        with self._database.transaction():
            if self._database.rows("SELECT count(*) FROM todos")[0][0] >= MAX_TODOS:
                hint = "Mark some done. The owner can then clear those in `hitch console`."
                raise HitchError(Code.TOO_LARGE, f"There are {MAX_TODOS:,} todos already.", hint)
            return self._put(todo)

    def update(self, name: str, fields: Mapping[str, Any]) -> Todo:
        with self._database.transaction():
            if not (rows := self._database.rows("SELECT id, todo FROM todos WHERE id = ?", name)):
                raise HitchError(Code.NOT_FOUND, f"No todo has the id {name}.", "See todo_list.")
            return self._put(_read(rows[0]).model_copy(update={**fields, "updated_at": _now()}))

    def chosen(self, choice: Choice, limit: int, offset: int = 0) -> tuple[list[Todo], int]:
        """The latest change first, and how many there are in all."""
        terms = (choice.status, choice.query.casefold(), choice.tag)
        page = f"SELECT id, todo {_CHOSEN} ORDER BY turn DESC LIMIT ?4 OFFSET ?5"
        with self._database.transaction():
            total = self._database.rows(f"SELECT count(*) {_CHOSEN}", *terms)[0][0]
            return [_read(row) for row in self._database.rows(page, *terms, limit, offset)], total

    def clear_finished(self) -> int:
        query = "DELETE FROM todos WHERE status IN ('done', 'cancelled') RETURNING id"
        return len(self._database.rows(query))

    def _put(self, todo: Todo) -> Todo:
        # Escapes can make a text six times as long, and a todo has to fit in a reply.
        if len(stored := todo.model_dump_json()) > CONTENT_CHARS:
            raise HitchError(Code.TOO_LARGE, "This todo is too long for a reply.", "Shorten it.")
        words = f"{todo.title}\n{todo.description}".casefold()
        query = "REPLACE INTO todos (id, status, words, todo) VALUES (?, ?, ?, ?)"
        self._database.rows(query, todo.id, todo.status, words, stored)
        return todo


def todos_of(services: Services, workspace: Workspace) -> Todos:
    return services.parts.of(Toolset.TODO, workspace, Todos)


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


def _read(row: sqlite3.Row) -> Todo:
    try:
        return Todo.model_validate_json(row["todo"])
    except ValueError as error:
        message = f"{row['id']} is damaged in todos.db. It was left as it is."
        raise HitchError(Code.STATE_UNREADABLE, message, "Tell the owner.") from error
