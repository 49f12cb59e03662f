"""Keeps other machines and web pages away from a listener that is only for the owner."""

import re

from starlette.datastructures import Headers
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

LOOPBACK_NAMES = ("127.0.0.1", "localhost")
# Any port: the engine picks the published one, and the owner may forward it over SSH.
_LOOPBACK = re.compile(rf"(?:{'|'.join(map(re.escape, LOOPBACK_NAMES))})(?::[0-9]{{1,5}})?")
# A tunnel can be set to rewrite `Host`, but still adds one of these.
_FORWARDED = ("forwarded", "x-forwarded-for", "x-forwarded-host", "cf-connecting-ip")


class LoopbackOnly:
    """Refuses requests that come through a tunnel or from another site's page.

    It runs before the token is checked, so a tunnel aimed at the wrong port exposes nothing.
    """

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refused = None if scope["type"] == "lifespan" else self._check(Headers(scope=scope))
        await (refused or self._app)(scope, receive, send)

    def _check(self, headers: Headers) -> Response | None:
        host = headers.get("host", "").lower()
        if not _LOOPBACK.fullmatch(host) or any(name in headers for name in _FORWARDED):
            return error_response(421, "unknown_host", "This listener serves its own machine only.")
        if headers.get("origin") not in (None, f"http://{host}"):
            return error_response(403, "foreign_origin", "Pages of other sites may not call hitch.")
        return None


def error_response(status: int, error: str, description: str) -> Response:
    return JSONResponse({"error": error, "error_description": description}, status)
