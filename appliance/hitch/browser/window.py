"""The login window: noVNC's scripts, and the socket that carries the screen to them."""

import asyncio
from contextlib import suppress
from pathlib import Path

from fastapi import APIRouter, WebSocket, WebSocketDisconnect
from fastapi.responses import FileResponse, Response

from hitch.browser import display
from hitch.browser.access import WINDOW

NOVNC = Path("/hitch/novnc")
_HEADERS = {
    # The address holds the ticket.
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-store",
    "X-Content-Type-Options": "nosniff",
    "Content-Security-Policy": "default-src 'self'; img-src data:; frame-ancestors 'none'",
}


def router() -> APIRouter:
    routes = APIRouter(prefix=WINDOW + "{ticket}")
    here = Path(__file__).parent
    # A closed list, so that no path is ever built from a request.
    files = {name: here / name for name in ("window.css", "window.js")} | {"": here / "window.html"}
    files |= {str(file.relative_to(NOVNC)): file for file in NOVNC.rglob("*.js")}

    @routes.websocket("/socket")
    async def screen(viewer: WebSocket) -> None:
        await viewer.accept()
        async with display.view() as (reader, writer):
            await _relay(viewer, reader, writer)

    @routes.get("/{name:path}")
    async def file(name: str) -> Response:
        found = files.get(name)
        return FileResponse(found, headers=_HEADERS) if found else Response(status_code=404)

    return routes


async def _relay(
    viewer: WebSocket, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
) -> None:
    async def show() -> None:
        with suppress(WebSocketDisconnect, ConnectionError):
            while pixels := await reader.read(64 * 1024):
                await viewer.send_bytes(pixels)
            await viewer.close()

    showing = asyncio.create_task(show())
    try:
        with suppress(ConnectionError):
            async for keys in viewer.iter_bytes():
                writer.write(keys)
                await writer.drain()
    finally:
        showing.cancel()
