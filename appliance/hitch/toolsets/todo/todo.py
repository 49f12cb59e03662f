"""One task."""

from datetime import date, datetime
from typing import Annotated, Literal

from pydantic import AfterValidator, Field, StringConstraints

from hitch.values import Value

MAX_TITLE_CHARS = 4000
MAX_DESCRIPTION_CHARS = 8000
MAX_TAGS = 20
MAX_TAG_CHARS = 64

Status = Literal["open", "in_progress", "done", "cancelled"]
Priority = Literal["low", "normal", "high", "urgent"]


def _moment(text: str) -> str:
    """Empty means none."""
    try:
        return text and (date if len(text) <= 10 else datetime).fromisoformat(text).isoformat()
    except ValueError:
        raise ValueError("write it as 2030-01-31 or 2030-01-31T17:00:00Z") from None


def _words(most: int) -> StringConstraints:
    return StringConstraints(strip_whitespace=True, min_length=1, max_length=most)


Title = Annotated[str, _words(MAX_TITLE_CHARS)]
Description = Annotated[str, Field(max_length=MAX_DESCRIPTION_CHARS)]
Tag = Annotated[str, _words(MAX_TAG_CHARS)]
Tags = Annotated[tuple[Tag, ...], Field(max_length=MAX_TAGS)]
Due = Annotated[str, Field(max_length=40), AfterValidator(_moment)]


class Todo(Value):
    id: str
    title: str
    description: str
    status: Status
    priority: Priority
    tags: tuple[str, ...]
    due_at: str | None
    created_at: str
    updated_at: str
