"""Lets only two kinds of client use the browser: one with the token, and a viewer with a ticket."""

import hmac
import time

from starlette.datastructures import Headers
from starlette.responses import JSONResponse, PlainTextResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from hitch.browser.messages import MAX_BODY_BYTES, BrowserFailure
from hitch.common.credentials import Clock, ExpiringSecrets, hash_secret
from hitch.common.errors import Code

WINDOW = "/window/"
TICKET_SECONDS = 5 * 60
MAX_TICKETS = 8
_TICKET_REFUSED = "This address has been used, or is too old. Run `hitch login` for a new one."


def make_window_tickets(clock: Clock = time.monotonic) -> ExpiringSecrets:
    """Returns the store of tickets that each show the login window once.

    A cookie would not do, since every port of 127.0.0.1 would receive it.
    """
    return ExpiringSecrets("", TICKET_SECONDS, MAX_TICKETS, clock)


class BrowserAuth:
    """Wraps the whole application, so no route can forget it and no refused body is read."""

    def __init__(self, app: ASGIApp, token_sha256: str, tickets: ExpiringSecrets) -> None:
        self._app = app
        self._token_sha256 = token_sha256
        self._tickets = tickets

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        check = self._check_ticket if scope["path"].startswith(WINDOW) else self._check_token
        await (check(scope) or self._app)(scope, receive, send)

    def _check_ticket(self, scope: Scope) -> Response | None:
        secret = scope["path"].removeprefix(WINDOW).partition("/")[0]
        if not self._tickets.is_valid(secret):
            return PlainTextResponse(_TICKET_REFUSED, 403)
        # The page and its scripts load first. The socket is what shows the screen.
        if scope["type"] == "websocket":
            self._tickets.spend(secret)
        return None

    def _check_token(self, scope: Scope) -> Response | None:
        headers = Headers(scope=scope)
        given = hash_secret(headers.get("authorization", "").removeprefix("Bearer "))
        if not hmac.compare_digest(given, self._token_sha256):
            hint = "Run `hitch stop`, and try again."
            return failure_response(401, Code.NOT_OWNER, "This needs the browser's token.", hint)
        if "transfer-encoding" in headers or int(headers.get("content-length", 0)) > MAX_BODY_BYTES:
            message = f"A request states its length, which is at most {MAX_BODY_BYTES} bytes."
            return failure_response(413, Code.INVALID_ARGUMENTS, message, "Send less.")
        return None


def failure_response(status: int, code: Code, message: str, hint: str) -> Response:
    return JSONResponse(BrowserFailure(code=code, message=message, hint=hint).model_dump(), status)
