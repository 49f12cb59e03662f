"""The screen that Chromium draws on, and a view of it for one person."""

import asyncio
import os
import socket
import subprocess
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

SCREEN = "1280x800x24"
# Without one, a sign-in's pop-up would get no keys. This one gives each window the whole screen.
_WINDOW_MANAGER = ("matchbox-window-manager", "-use_titlebar", "no")
_VNC = (
    # On the socket that it is handed. It listens nowhere, so it needs no password.
    *("x11vnc", "-inetd", "-nopw", "-quiet"),
    # It takes no orders through the X server, and starts no programs.
    *("-safer", "-nocmds"),
    # No clipboard passes in either direction.
    "-nosel",
)


def start() -> None:
    """Returns when windows can be opened. Both programs end with the container."""
    command = ("Xvfb", "-displayfd", "1", "-screen", "0", SCREEN, "-nolisten", "tcp", "-noreset")
    server = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
    assert server.stdout
    if not (number := server.stdout.readline().decode().strip()):
        raise SystemExit(f"Xvfb did not start (status {server.wait()}).")
    os.environ["DISPLAY"] = f":{number}"
    subprocess.Popen(_WINDOW_MANAGER, stderr=subprocess.DEVNULL)


@asynccontextmanager
async def view() -> AsyncIterator[tuple[asyncio.StreamReader, asyncio.StreamWriter]]:
    """VNC, on a Unix socket that has no name. With no viewer, no VNC server runs."""
    ours, theirs = socket.socketpair()
    with theirs:
        server = await asyncio.create_subprocess_exec(
            *_VNC, stdin=theirs.fileno(), stdout=theirs.fileno(), stderr=subprocess.DEVNULL
        )
    reader, writer = await asyncio.open_unix_connection(sock=ours)
    try:
        yield reader, writer
    finally:
        writer.close()
        with suppress(ProcessLookupError):
            server.terminate()
