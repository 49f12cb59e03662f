"""What needs no token: files that hold no data, and the trade of a ticket for a session."""

from pathlib import Path

from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route, Router

from hitch.bridge.console.access import Sessions
from hitch.loopback import refusal

PAGE = Path(__file__).with_name("page")

_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}
_POLICY = (
    "default-src 'none'",
    "script-src 'self'",
    "style-src 'self'",
    "img-src 'self'",
    "connect-src 'self'",
    "base-uri 'none'",
    "form-action 'none'",
    "frame-ancestors 'none'",
    # With no policy allowed, the browser itself refuses to turn any string into markup.
    "require-trusted-types-for 'script'",
    "trusted-types 'none'",
)
_HEADERS = {
    "Content-Security-Policy": "; ".join(_POLICY),
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


def bearer(request: Request) -> str:
    return request.headers.get("authorization", "").removeprefix("Bearer ")


def site(sessions: Sessions) -> Router:
    # A closed list, so that no path is ever built from a request.
    found = (file for file in PAGE.rglob("*") if file.suffix in _TYPES)
    files = {str(file.relative_to(PAGE)): file.read_bytes() for file in found}
    files["views.js"] = _index(sorted(name for name in files if name.startswith("views/")))

    async def file(request: Request) -> Response:
        name = request.path_params["name"] or "index.html"
        if name not in files:
            return refusal(404, "not_found", "The console has no such file.")
        return Response(files[name], headers=_HEADERS, media_type=_TYPES[Path(name).suffix])

    async def begin(request: Request) -> Response:
        if session := sessions.begin(bearer(request)):
            return JSONResponse({"session": session}, headers=_HEADERS)
        return refusal(401, "invalid_ticket", "This link was used, or has expired.")

    async def end(request: Request) -> Response:
        sessions.end(bearer(request))
        return JSONResponse({})

    return Router(
        [
            Route("/session", begin, methods=["POST"]),
            Route("/session", end, methods=["DELETE"]),
            Route("/{name:path}", file),
        ]
    )


def _index(views: list[str]) -> bytes:
    """A module that gathers every view, so that a new one is one new file."""
    lines = (f'export * as view{n} from "./{name}";\n' for n, name in enumerate(views))
    return "".join(lines).encode()
