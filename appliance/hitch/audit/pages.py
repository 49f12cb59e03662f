"""Asking for some of the records."""

from typing import Any

from pydantic import Field

from hitch.audit.entries import Decision, Kind
from hitch.values import Value

MAX_PAGE = 2000
_LARGEST = 2**53


class Selection(Value):
    kind: Kind | None = None
    decision: Decision | None = None
    tool: str | None = None
    # Each by its id or its name.
    client: str | None = None
    workspace: str | None = None
    # Milliseconds since the epoch.
    since: int | None = Field(None, ge=0, le=_LARGEST)
    # Sequence numbers. With `after`, the oldest records that match; without, the newest.
    after: int | None = Field(None, ge=0, le=_LARGEST)
    before: int | None = Field(None, ge=0, le=_LARGEST)
    limit: int = Field(100, ge=1, le=MAX_PAGE)


class Page(Value):
    # The oldest first.
    records: list[dict[str, Any]]
    # Whether more records match, in the direction that was asked for.
    more: bool
    # What to ask with for the page before this one, and for the next.
    before: int
    after: int
