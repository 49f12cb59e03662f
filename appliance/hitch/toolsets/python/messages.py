"""What the kernel says. A cell can forge any of it, and so speaks only for itself."""

from contextlib import suppress
from typing import Any, Literal

from pydantic import Field, ValidationError

from hitch.values import Value

MAX_MESSAGE_BYTES = 4 * 1024 * 1024


class Message(Value):
    kind: Literal["ready", "call", "describe", "done"]
    cell: int = 0
    name: str = ""
    arguments: dict[str, Any] = Field(default_factory=dict)
    # JSON, perhaps cut.
    result: str = "null"
    error: str | None = None


class Inbox:
    """In bounded memory. A line that is no message is passed over."""

    def __init__(self) -> None:
        self._untrusted = bytearray()

    def add(self, untrusted: bytes) -> None:
        if len(self._untrusted) > MAX_MESSAGE_BYTES:
            self.clear()
        self._untrusted += untrusted

    def clear(self) -> None:
        self._untrusted.clear()

    def take(self) -> Message | None:
        while (end := self._untrusted.find(b"\n")) >= 0:
            line = self._untrusted[:end]
            del self._untrusted[: end + 1]
            if line.startswith(b'{"kind"'):
                with suppress(ValidationError):
                    return Message.model_validate_json(line)
        return None
