"""Lets only two kinds of client use the browser: one with the token, and a viewer with a ticket."""

import hashlib
import hmac
import secrets
import time
from collections.abc import Callable

from starlette.datastructures import Headers
from starlette.responses import JSONResponse, PlainTextResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from hitch.browser.messages import MAX_BODY_BYTES, BrowserFailure, WindowTicket
from hitch.common.errors import Code

WINDOW = "/window/"
TICKET_SECONDS = 5 * 60
MAX_TICKETS = 8
_SPENT = "This address has been used, or is too old. Run `hitch login` for a new one."


class WindowTickets:
    """Issues tickets that each show the login window once.

    A cookie would not do, since every port of 127.0.0.1 would receive it.
    """

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._expiry: dict[str, float] = {}

    def issue(self) -> WindowTicket:
        if len(self._expiry) == MAX_TICKETS:
            del self._expiry[next(iter(self._expiry))]
        secret = secrets.token_urlsafe(32)
        self._expiry[_digest(secret)] = self._clock() + TICKET_SECONDS
        return WindowTicket(secret=secret, seconds=TICKET_SECONDS)

    def is_valid(self, secret: str) -> bool:
        return self._clock() < self._expiry.get(_digest(secret), float("-inf"))

    def spend(self, secret: str) -> None:
        del self._expiry[_digest(secret)]


class BrowserAuth:
    """Wraps the whole application, so no route can forget it and no refused body is read."""

    def __init__(self, app: ASGIApp, token_sha256: str, tickets: WindowTickets) -> None:
        self._app = app
        self._token_sha256 = token_sha256
        self._tickets = tickets

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        check = self._check_ticket if scope["path"].startswith(WINDOW) else self._check_token
        await (check(scope) or self._app)(scope, receive, send)

    def _check_ticket(self, scope: Scope) -> Response | None:
        secret = scope["path"].removeprefix(WINDOW).partition("/")[0]
        if not self._tickets.is_valid(secret):
            return PlainTextResponse(_SPENT, 403)
        # The page and its scripts load first. The socket is what shows the screen.
        if scope["type"] == "websocket":
            self._tickets.spend(secret)
        return None

    def _check_token(self, scope: Scope) -> Response | None:
        headers = Headers(scope=scope)
        given = _digest(headers.get("authorization", "").removeprefix("Bearer "))
        if not hmac.compare_digest(given, self._token_sha256):
            hint = "Run `hitch stop`, and try again."
            return failure_response(401, Code.NOT_OWNER, "This needs the browser's token.", hint)
        if "transfer-encoding" in headers or int(headers.get("content-length", 0)) > MAX_BODY_BYTES:
            message = f"A request states its length, which is at most {MAX_BODY_BYTES} bytes."
            return failure_response(413, Code.INVALID_ARGUMENTS, message, "Send less.")
        return None


def failure_response(status: int, code: Code, message: str, hint: str) -> Response:
    return JSONResponse(BrowserFailure(code=code, message=message, hint=hint).model_dump(), status)


def _digest(secret: str) -> str:
    return hashlib.sha256(secret.encode()).hexdigest()
