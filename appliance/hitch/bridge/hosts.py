"""Keeps web pages away from a listener, whether by DNS rebinding or by a cross-site request."""

import re

from starlette.datastructures import Headers
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Receive, Scope, Send

from hitch.auth.addresses import LOOPBACK_NAMES, Addresses

# ChatGPT calls from its servers, and may name its site as it does. No CORS header is ever sent,
# so the site's pages can read nothing; the consent form and the owner's routes stay closed to it.
CHATGPT = "https://chatgpt.com"
CLIENT_PATHS = ("/mcp", "/oauth/register", "/oauth/token", "/oauth/revoke")
# Any port: the engine picks the published one, and the owner may forward it over SSH.
_LOOPBACK = re.compile(rf"(?:{'|'.join(map(re.escape, LOOPBACK_NAMES))})(?::[0-9]{{1,5}})?")
# A tunnel can be set to rewrite `Host`, but still adds one of these.
_FORWARDED = ("forwarded", "x-forwarded-for", "x-forwarded-host", "cf-connecting-ip")


class HostCheck:
    def __init__(self, app: ASGIApp, addresses: Addresses) -> None:
        self._app = app
        self._addresses = addresses

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refusal = None if scope["type"] == "lifespan" else self._refusal(scope)
        await (refusal or self._app)(scope, receive, send)

    def _refusal(self, scope: Scope) -> Response | None:
        headers = Headers(scope=scope)
        address = self._addresses.find(headers.get("host", ""))
        if address is None:
            return _error(421, "unknown_host", "Use the address that `hitch status` shows.")
        origin = headers.get("origin")
        if origin in (None, address.issuer) or (origin == CHATGPT and _is_for_clients(scope)):
            return None
        return _error(403, "foreign_origin", "Pages of other sites may not call hitch.")


class LoopbackOnly:
    """In front of the owner's token, so that a tunnel aimed at the wrong port exposes nothing."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refusal = None if scope["type"] == "lifespan" else self._refusal(Headers(scope=scope))
        await (refusal or self._app)(scope, receive, send)

    def _refusal(self, headers: Headers) -> Response | None:
        host = headers.get("host", "").lower()
        if not _LOOPBACK.fullmatch(host) or any(name in headers for name in _FORWARDED):
            return _error(421, "unknown_host", "This listener serves its own machine only.")
        if headers.get("origin") not in (None, f"http://{host}"):
            return _error(403, "foreign_origin", "Pages of other sites may not call hitch.")
        return None


def _is_for_clients(scope: Scope) -> bool:
    path: str = scope["path"]
    return path in CLIENT_PATHS or path.startswith("/.well-known/")


def _error(status: int, error: str, description: str) -> Response:
    return JSONResponse({"error": error, "error_description": description}, status)
