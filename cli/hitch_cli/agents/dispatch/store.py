"""Stores which of the owner's messages have had their run, and which conversation is pinned.

Only the dispatcher starts runs, and it holds a lock while it lives. So any run that is unfinished
when a dispatcher starts was abandoned, and no pid has to be trusted.
"""

import secrets
import time
from dataclasses import dataclass
from enum import StrEnum, auto
from pathlib import Path
from typing import Literal

from pydantic import Field

from hitch.browser.addresses import chat_id
from hitch.common.errors import Code, HitchError
from hitch.common.values import Value
from hitch.policy.settings import Registration
from hitch_cli.agents.database import SharedDatabase
from hitch_cli.deploy.instance import Instance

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
_PIN_FILE = "pin.json"


class ClaimState(StrEnum):
    CLAIMED = auto()
    STARTED = auto()
    # Its report has yet to reach the conversation.
    ENDED = auto()
    REPORTED = auto()


ACTIVE = (ClaimState.CLAIMED, ClaimState.STARTED)


@dataclass(frozen=True)
class DispatchOrder:
    """What one message asks for. Whoever creates one has checked that the owner wrote it."""

    url: str
    turn_id: str
    agent: str
    root: str
    # The owner's message.
    task: str
    # ChatGPT's notes.
    untrusted: str = ""
    # The owner's template, to run instead of the agent.
    command: str | None = None


class RunClaim(Value):
    """The stored record of one run. It holds none of the message's text."""

    id: str
    conversation: str
    turn_id: str
    url: str
    agent: str
    root: str
    state: ClaimState
    claimed_at: float
    stop_wanted: bool
    outcome: str | None
    report: str | None

    @property
    def workspace(self) -> Registration:
        return Registration(root=self.root)


class ClaimStore(SharedDatabase):
    """The claims. It is safe across threads and processes, and takes a URL in any form."""

    def __init__(self, instance: Instance) -> None:
        folder = dispatch_folder(instance)
        super().__init__(folder / "claims.db", _MIGRATIONS, folder / "claims.lock")

    def take(self, order: DispatchOrder) -> RunClaim:
        """Marks the message as used and claims its conversation, atomically."""
        name = f"run_{secrets.token_hex(6)}"
        with self.transaction():
            self.require_unused(order.url, order.turn_id)
            self._require_room(order.url)
            (claim,) = self._claims(
                """INSERT INTO claims (id, conversation, turn_id, url, agent, root, state,
                claimed_at) VALUES (?, ?, ?, ?, ?, ?, ?, ?) RETURNING *""",
                *(name, chat_id(order.url), order.turn_id, order.url, order.agent, order.root),
                *(ClaimState.CLAIMED, time.time()),
            )
        return claim

    def delete(self, claim: RunClaim) -> None:
        """Deletes a claim. Call it only when it is certain that no agent was started."""
        self.rows("DELETE FROM claims WHERE id = ?", claim.id)

    def is_used(self, url: str, turn_id: str) -> bool:
        query = "SELECT 1 FROM claims WHERE conversation = ? AND turn_id = ?"
        return bool(self.rows(query, chat_id(url), turn_id))

    def require_unused(self, url: str, turn_id: str) -> None:
        if self.is_used(url, turn_id):
            raise HitchError(
                Code.DISPATCH_UNAUTHORIZED,
                "The owner's latest message has had its run.",
                "Wait for the report. Another run needs a new message from the owner.",
            )

    def active(self, url: str) -> RunClaim | None:
        conversation = chat_id(url)
        return next((c for c in self.in_states(*ACTIVE) if c.conversation == conversation), None)

    def in_states(self, *states: ClaimState) -> list[RunClaim]:
        query = f"SELECT * FROM claims WHERE state IN ({', '.join('?' * len(states))})"
        return self._claims(query, *states)

    def latest(self, count: int) -> list[RunClaim]:
        return self._claims("SELECT * FROM claims ORDER BY rowid DESC LIMIT ?", count)

    def ask_to_stop(self, url: str) -> RunClaim | None:
        """Asks the dispatcher to stop the conversation's agent, and returns its claim if any."""
        if claim := self.active(url):
            self.rows("UPDATE claims SET stop_wanted = 1 WHERE id = ?", claim.id)
        return claim

    def advance(self, claim: RunClaim, state: ClaimState) -> None:
        self.rows("UPDATE claims SET state = ? WHERE id = ?", state, claim.id)

    def end(self, claim: RunClaim, outcome: str, report: str) -> RunClaim:
        """Ends a run and stores its report before it is sent, so that a retry sends the same."""
        (claim,) = self._claims(
            "UPDATE claims SET state = ?, outcome = ?, report = ? WHERE id = ? RETURNING *",
            *(ClaimState.ENDED, outcome, report, claim.id),
        )
        return claim

    def _claims(self, query: str, *parameters: object) -> list[RunClaim]:
        return [RunClaim.model_validate(dict(row)) for row in self.rows(query, *parameters)]

    def _require_room(self, url: str) -> None:
        if claim := self.active(url):
            raise HitchError(
                Code.CONVERSATION_BUSY,
                f"{claim.agent} is still working for this conversation.",
                "Wait for its report. The owner can then ask again.",
            )
        if len(self.in_states(*ACTIVE)) >= MAX_RUNS:
            message = f"{MAX_RUNS} agents are working, which is the most at once."
            raise HitchError(Code.BUSY, message, "The owner can ask again when one has reported.")


class PinnedChat(Value):
    """The one conversation that the owner has pinned, and their choices for it."""

    version: Literal[1] = 1
    # In canonical form.
    url: str
    # Where the agent works, in a workspace.
    folder: str
    # The agent for a message that names none.
    harness: str
    # A template to run instead of any agent.
    command: str | None = None
    # The polling interval.
    seconds: int = Field(ge=1)
    # The user turns from before the pin. They start nothing.
    earlier: tuple[str, ...] = ()
    # Makes pinning it again a change, which ends a long back-off.
    pinned_at: float = Field(default_factory=time.time)

    @property
    def conversation_id(self) -> str:
        return chat_id(self.url)


@dataclass(frozen=True)
class PinStore:
    instance: Instance

    def current(self) -> PinnedChat | None:
        hint = "Run `hitch dispatch stop`, and pin the conversation again."
        return self.instance.read(_PIN_FILE, PinnedChat, hint)

    def of(self, conversation_id: str) -> PinnedChat | None:
        pin = self.current()
        return pin if pin and pin.conversation_id == conversation_id else None

    def save(self, pin: PinnedChat) -> None:
        self.instance.write(_PIN_FILE, pin.model_dump_json(indent=2) + "\n")

    def clear(self) -> None:
        (self.instance.folder / _PIN_FILE).unlink(missing_ok=True)


def dispatch_folder(instance: Instance) -> Path:
    instance.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    (made := instance.folder / "dispatch").mkdir(mode=0o700, exist_ok=True)
    return made
