"""Keeps web pages away from a listener, whether by DNS rebinding or by a cross-site request."""

from starlette.datastructures import Headers
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from hitch.auth.addresses import Addresses
from hitch.loopback import refusal

# ChatGPT calls from its servers, and may name its site as it does. No CORS header is ever sent,
# so the site's pages can read nothing; the consent form and the owner's routes stay closed to it.
CHATGPT = "https://chatgpt.com"
CLIENT_PATHS = ("/mcp", "/oauth/register", "/oauth/token", "/oauth/revoke")


class HostCheck:
    def __init__(self, app: ASGIApp, addresses: Addresses) -> None:
        self._app = app
        self._addresses = addresses

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refused = None if scope["type"] == "lifespan" else self._refusal(scope)
        await (refused or self._app)(scope, receive, send)

    def _refusal(self, scope: Scope) -> Response | None:
        headers = Headers(scope=scope)
        address = self._addresses.find(headers.get("host", ""))
        if address is None:
            return refusal(421, "unknown_host", "Use the address that `hitch status` shows.")
        origin = headers.get("origin")
        if origin in (None, address.issuer) or (origin == CHATGPT and _is_for_clients(scope)):
            return None
        return refusal(403, "foreign_origin", "Pages of other sites may not call hitch.")


def _is_for_clients(scope: Scope) -> bool:
    path: str = scope["path"]
    return path in CLIENT_PATHS or path.startswith("/.well-known/")
