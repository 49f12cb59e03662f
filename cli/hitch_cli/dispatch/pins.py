"""The one conversation that the owner has pinned, and what they chose for it."""

import time
from dataclasses import dataclass
from typing import Literal

from pydantic import Field

from hitch.browser import addresses
from hitch.values import Value
from hitch_cli.instance import Instance

_FILE = "pin.json"


class Pin(Value):
    version: Literal[1] = 1
    # In its one spelling.
    url: str
    # Where the agent works, in a workspace.
    folder: str
    # For a message that names no agent.
    harness: str
    # A template that takes every agent's place.
    command: str | None = None
    # Between two readings.
    seconds: int = Field(ge=1)
    # The user's turns that were there already. They start nothing.
    earlier: tuple[str, ...] = ()
    # So that pinning it again is a change, which ends a long pause.
    pinned_at: float = Field(default_factory=time.time)

    @property
    def conversation_id(self) -> str:
        return addresses.identity(self.url)


@dataclass(frozen=True)
class Pins:
    instance: Instance

    def current(self) -> Pin | None:
        hint = "Run `hitch dispatch stop`, and pin the conversation again."
        return self.instance.read(_FILE, Pin, hint)

    def of(self, conversation_id: str) -> Pin | None:
        pin = self.current()
        return pin if pin and pin.conversation_id == conversation_id else None

    def save(self, pin: Pin) -> None:
        self.instance.write(_FILE, pin.model_dump_json(indent=2) + "\n")

    def clear(self) -> None:
        (self.instance.folder / _FILE).unlink(missing_ok=True)
