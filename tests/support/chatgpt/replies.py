"""What a responder can make the page do."""

import base64
from dataclasses import dataclass
from threading import Event

PNG = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8DwHwAFBQIAX8jx0gAAAABJRU5ErkJggg=="
)


class Reply:
    """An `instant` one comes whole with the user's turn, and no stop button ever shows."""

    def __init__(self, *steps, instant=False):
        self.steps, self.instant = steps, instant


@dataclass(frozen=True)
class Pause:
    """Nothing more comes, and the stop button shows. With no end, it lasts until stopped."""

    until: float | Event | None = None


class Still(Pause):
    """A pause with no stop button."""


class Think(Pause):
    """A pause in which the turn says "Thinking"."""


class Confirm(Pause):
    """Asks whether a tool may be called. A click ends it too; Deny ends the reply."""


@dataclass(frozen=True)
class Image:
    """Served only with the browser's cookie, and shown by that address or by a `blob:` one."""

    data: bytes = PNG
    mime_type: str = "image/png"
    blob: bool = False


class Address:
    """A new conversation gets its `/c/<id>` only here. Without this step, it does at once."""


class RateLimit:
    """As the only step: a notice in place of a reply, until a reload or the next message."""


class Fail:
    """The reply breaks off with an error, and is never finished."""
