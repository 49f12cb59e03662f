"""Starts the display and serves the browser's routes until the container is idle or stopped."""

import asyncio
import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import uvicorn

from hitch.browser import window
from hitch.browser.service import BrowserLifecycle, create_app
from hitch.common import startup
from hitch.common.locations import PROFILE_VOLUME
from hitch.launcher.containers.browser import PORT, SITE_VARIABLE, TOKEN_VARIABLE

PROFILE = PROFILE_VOLUME / "private"
# A viewer sends keys and clicks.
MAX_VIEWER_MESSAGE_BYTES = 64 * 1024


class _BrowserServer(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # Chromium has to be closed first, or it loses its newest cookies.

    def hang_up(self) -> None:
        """Drops every connection unanswered, so that each caller tries the next container."""
        for server in self.servers if self.started else ():
            server.close()
        for connection in list(self.server_state.connections):
            connection.transport.abort()


async def _serve() -> None:
    lifecycle, stopped = BrowserLifecycle(PROFILE, os.environ[SITE_VARIABLE]), asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stopped.set)
    config = uvicorn.Config(
        create_app(lifecycle, os.environ[TOKEN_VARIABLE]),
        host="0.0.0.0",
        port=PORT,
        lifespan="off",
        ws_max_size=MAX_VIEWER_MESSAGE_BYTES,
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
    )
    listener, chromium = _BrowserServer(config), asyncio.create_task(lifecycle.run())
    others = map(asyncio.create_task, (listener.serve(), lifecycle.until_idle(), stopped.wait()))
    await asyncio.wait([chromium, *others], return_when=asyncio.FIRST_COMPLETED)
    listener.hang_up()
    chromium.cancel()
    with suppress(asyncio.CancelledError):
        await chromium
    # The calls that were cut off are not waited for.
    os._exit(0)


startup.configure_logging()
PROFILE.mkdir(0o700, exist_ok=True)
window.start_display()
asyncio.run(_serve())
