"""What the browser's container is asked, and what it answers. A page's text is untrusted."""

from enum import StrEnum
from typing import Annotated, Literal

from pydantic import ConfigDict, Field

from hitch.values import Value

# The caller's own name for a conversation, which it has before ChatGPT gives it an address.
Key = Annotated[str, Field(min_length=1, max_length=300)]


class Condition(StrEnum):
    READY = "ready"
    GENERATING = "generating"
    # From here on, only a person or time can help.
    LOGIN = "login"
    CHALLENGE = "challenge"
    RATE_LIMITED = "rate_limited"
    # ChatGPT asks whether it may call a tool.
    CONFIRMATION = "confirmation"

    @property
    def needs_person(self) -> bool:
        return self not in (Condition.READY, Condition.GENERATING)


class Turn(Value):
    # The page's own id for the message, which outlives a reload.
    id: str
    role: Literal["user", "assistant"]
    # Markdown for ChatGPT's turns; a user's turn as it was typed.
    text: str
    images: tuple[str, ...] = ()
    finished: bool = True
    # A user's turn that hitch sent, or that cannot be told from one.
    by_hitch: bool = False


class Look(Value):
    """One conversation, at one moment."""

    # In its one spelling. None until ChatGPT has given it one.
    url: str | None = None
    condition: Condition = Condition.READY
    # The latest ones, oldest first. The last user's turn is always among them.
    turns: tuple[Turn, ...] = ()
    # The stop button shows. A reply that broke off long ago can look GENERATING, but not so.
    is_writing: bool = False


class File(Value):
    model_config = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64")

    name: str
    mime_type: str
    data: bytes


class Message(Value):
    # Chosen and stored by the caller. However often it is given, the message is sent once.
    id: Key
    text: str
    files: tuple[File, ...] = ()
    # As the picker names it. It is selected, or nothing is sent.
    model: str | None = None


class Sent(Value):
    url: str | None = None
    turn_id: str | None = None
    # What the picker showed as the message went.
    model: str | None = None


class Answer(Value):
    """What has followed one message."""

    url: str | None = None
    condition: Condition = Condition.READY
    # None until it is proven finished.
    reply: Turn | None = None


class Resolved(Value):
    """One selector, on the page as it is now."""

    name: str
    selector: str
    count: int
    # Whether an empty chat has to show it.
    required: bool
    overridden: bool = False
