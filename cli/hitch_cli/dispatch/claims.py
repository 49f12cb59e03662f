"""Which of the owner's messages have had their run, and how far each run has come.

Only the dispatcher starts runs, and it holds a lock while it lives. So a run that is unfinished
when a dispatcher starts has lost its own, and no pid has to be believed.
"""

import secrets
import sqlite3
import time
from dataclasses import dataclass
from enum import StrEnum, auto
from pathlib import Path
from typing import Any

from hitch.browser.addresses import identity
from hitch.database import Database
from hitch.errors import Code, HitchError
from hitch_cli import locks
from hitch_cli.instance import Instance

MAX_RUNS = 3

_MIGRATIONS = [
    """
    CREATE TABLE claims (
        id TEXT PRIMARY KEY, conversation TEXT NOT NULL, turn_id TEXT NOT NULL, url TEXT NOT NULL,
        agent TEXT NOT NULL, root TEXT NOT NULL, state TEXT NOT NULL, claimed_at REAL NOT NULL,
        stop_wanted INTEGER NOT NULL DEFAULT 0, outcome TEXT, report TEXT,
        UNIQUE (conversation, turn_id)
    );
    CREATE INDEX claims_by_state ON claims (state)
    """
]


class State(StrEnum):
    CLAIMED = auto()
    STARTED = auto()
    # Its report has yet to reach the conversation.
    ENDED = auto()
    REPORTED = auto()


ACTIVE = (State.CLAIMED, State.STARTED)


@dataclass(frozen=True)
class Order:
    """What one message of the owner's asks for. Whoever makes one has checked that it is theirs."""

    url: str
    turn_id: str
    agent: str
    root: str
    words: str
    # What ChatGPT made of it.
    untrusted: str = ""
    # The owner's template, in the agent's place.
    command: str | None = None


@dataclass(frozen=True)
class Claim:
    """It holds none of the message's text."""

    id: str
    conversation: str
    turn_id: str
    url: str
    agent: str
    root: str
    state: State
    claimed_at: float
    stop_wanted: bool
    outcome: str | None
    report: str | None


def folder(instance: Instance) -> Path:
    instance.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    (made := instance.folder / "dispatch").mkdir(mode=0o700, exist_ok=True)
    return made


class Claims:
    """For any thread or process. An address may be in any spelling."""

    def __init__(self, instance: Instance) -> None:
        with locks.held(folder(instance) / "claims.lock"):
            self._database = Database(folder(instance) / "claims.db", _MIGRATIONS)

    def close(self) -> None:
        self._database.close()

    def take(self, order: Order) -> Claim:
        """Uses the message up and claims its conversation: both, or neither."""
        name = f"run_{secrets.token_hex(6)}"
        with self._database.transaction():
            self.require_unused(order.url, order.turn_id)
            self._require_room(order.url)
            (row,) = self._database.rows(
                """INSERT INTO claims (id, conversation, turn_id, url, agent, root, state,
                claimed_at) VALUES (?, ?, ?, ?, ?, ?, ?, ?) RETURNING *""",
                *(name, identity(order.url), order.turn_id, order.url, order.agent, order.root),
                *(State.CLAIMED, time.time()),
            )
        return _claim(row)

    def give_back(self, claim: Claim) -> None:
        """Only when it is certain that no agent was started."""
        self._database.rows("DELETE FROM claims WHERE id = ?", claim.id)

    def is_used(self, url: str, turn_id: str) -> bool:
        query = "SELECT 1 FROM claims WHERE conversation = ? AND turn_id = ?"
        return bool(self._database.rows(query, identity(url), turn_id))

    def require_unused(self, url: str, turn_id: str) -> None:
        if self.is_used(url, turn_id):
            raise HitchError(
                Code.DISPATCH_UNAUTHORIZED,
                "The owner's latest message has had its run.",
                "Wait for the report. Another run needs a new message from the owner.",
            )

    def active(self, url: str) -> Claim | None:
        conversation = identity(url)
        return next((c for c in self.having(*ACTIVE) if c.conversation == conversation), None)

    def having(self, *states: State) -> list[Claim]:
        query = f"SELECT * FROM claims WHERE state IN ({', '.join('?' * len(states))})"
        return list(map(_claim, self._database.rows(query, *states)))

    def latest(self, count: int) -> list[Claim]:
        query = "SELECT * FROM claims ORDER BY rowid DESC LIMIT ?"
        return list(map(_claim, self._database.rows(query, count)))

    def ask_to_stop(self, url: str) -> Claim | None:
        """The dispatcher then stops the conversation's agent, if it has one."""
        if claim := self.active(url):
            self._database.rows("UPDATE claims SET stop_wanted = 1 WHERE id = ?", claim.id)
        return claim

    def advance(self, claim: Claim, state: State) -> None:
        self._database.rows("UPDATE claims SET state = ? WHERE id = ?", state, claim.id)

    def end(self, claim: Claim, outcome: str, report: str) -> Claim:
        """The report is stored before it is sent, so that a second try sends the same one."""
        (row,) = self._database.rows(
            "UPDATE claims SET state = ?, outcome = ?, report = ? WHERE id = ? RETURNING *",
            *(State.ENDED, outcome, report, claim.id),
        )
        return _claim(row)

    def _require_room(self, url: str) -> None:
        if claim := self.active(url):
            raise HitchError(
                Code.CONVERSATION_BUSY,
                f"{claim.agent} is still working for this conversation.",
                "Wait for its report. The owner can then ask again.",
            )
        if len(self.having(*ACTIVE)) >= MAX_RUNS:
            message = f"{MAX_RUNS} agents are working, which is the most at once."
            raise HitchError(Code.BUSY, message, "The owner can ask again when one has reported.")


def _claim(row: sqlite3.Row) -> Claim:
    typed: dict[str, Any] = {"state": State(row["state"]), "stop_wanted": bool(row["stop_wanted"])}
    return Claim(**dict(row) | typed)
