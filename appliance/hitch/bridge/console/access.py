"""How a browser gets in without ever holding the owner's token, and how far."""

import time

from hitch.auth.credentials import digest, mint
from hitch.auth.schema import Clock

TICKET_SECONDS = 2 * 60
SESSION_SECONDS = 12 * 60 * 60
# Of tickets, and again of sessions. One more ends the oldest.
KEPT = 16

# All that a session opens. None runs a tool, makes a credential or writes a record of its own.
ROUTES = frozenset(
    {
        "GET /owner/pulse",
        "GET /owner/status",
        "GET /owner/connection",
        "GET /owner/audit",
        "GET /owner/approvals",
        "GET /owner/approvals/{approval_id}",
        "POST /owner/approvals/{approval_id}/approve",
        "POST /owner/approvals/{approval_id}/reject",
        "GET /owner/jobs",
        "GET /owner/jobs/{job_id}",
        "POST /owner/jobs/{job_id}/stop",
        "GET /owner/flow/flows",
        "GET /owner/flow/flows/{workspace_id}/{flow_id}",
        "POST /owner/flow/flows/{workspace_id}/{flow_id}/cancel",
        "GET /owner/changes",
        "GET /owner/change",
        "POST /owner/undo",
        "GET /owner/clients",
        "POST /owner/clients/revoke",
        "POST /owner/pause",
        "POST /owner/resume",
        "GET /owner/todo",
        "POST /owner/todo/clear",
        "GET /owner/memory/memories",
        "GET /owner/memory/memory",
        "POST /owner/memory/delete",
        "GET /owner/memory/lessons",
        "POST /owner/memory/rollback",
    }
)


class _Passes:
    def __init__(self, prefix: str, seconds: int, clock: Clock) -> None:
        self._prefix = prefix
        self._seconds = seconds
        self._clock = clock
        self._expiries: dict[str, float] = {}

    def issue(self) -> str:
        secret = mint(self._prefix)
        self._expiries[digest(secret)] = self._clock() + self._seconds
        if len(self._expiries) > KEPT:
            del self._expiries[next(iter(self._expiries))]
        return secret

    def is_live(self, secret: str) -> bool:
        return self._clock() < self._expiries.get(digest(secret), 0)

    def spend(self, secret: str) -> bool:
        return self._clock() < self._expiries.pop(digest(secret), 0)


class Sessions:
    """Only for the listeners' event loop. They live in memory, so a restart ends them all."""

    def __init__(self, clock: Clock = time.time) -> None:
        self._tickets = _Passes("hitch_ticket_", TICKET_SECONDS, clock)
        self._sessions = _Passes("hitch_console_", SESSION_SECONDS, clock)

    def ticket(self) -> str:
        return self._tickets.issue()

    def begin(self, ticket: str) -> str | None:
        return self._sessions.issue() if self._tickets.spend(ticket) else None

    def end(self, session: str) -> None:
        self._sessions.spend(session)

    def opens(self, session: str, route: str) -> bool:
        return route in ROUTES and self._sessions.is_live(session)
