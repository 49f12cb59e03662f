"""MERGED: write one docstring for this file.

What a developer would see in the console and the network panel, and what was turned away.

Waiting for a server to listen, and for what an action sets off.
"""

import asyncio
import time
from collections import Counter
from contextlib import suppress
from urllib.parse import urlsplit

from playwright.async_api import (
    BrowserContext,
    ConsoleMessage,
    Dialog,
    Error,
    Page,
    Request,
    Response,
    WebError,
)

from hitch.browser.preview.messages import clip_text
from hitch.common.errors import Code, HitchError

MAX_PROBLEMS = 15
PROBLEM_CHARS = 350


class PageProblems:
    def __init__(self, context: BrowserContext) -> None:
        self.accepts_dialogs = False
        self._counts: Counter[str] = Counter()
        self._left_out = 0
        context.on("console", self._console)
        context.on("weberror", self._uncaught)
        context.on("requestfailed", self._failed)
        context.on("response", self._response)
        context.on("dialog", self._dialog)
        context.on("page", self._watch)

    def add(self, untrusted: str) -> None:
        """The first ones are kept: the rest often follow from them."""
        problem = clip_text(untrusted, PROBLEM_CHARS)
        if problem in self._counts or len(self._counts) < MAX_PROBLEMS:
            self._counts[problem] += 1
        else:
            self._left_out += 1

    def take(self) -> tuple[str, ...]:
        lines = [text if n == 1 else f"{text} ({n} times)" for text, n in self._counts.items()]
        if self._left_out:
            lines.append(f"{self._left_out} more were left out.")
        self._counts, self._left_out = Counter(), 0
        return tuple(lines)

    def _watch(self, page: Page) -> None:
        # While something listens, Chromium opens no chooser.
        page.on("filechooser", lambda _: self.add("A file chooser was refused."))
        page.on("download", lambda download: self.add(f"A download was refused: {download.url}"))
        page.on("crash", lambda _: self.add("The page crashed, perhaps for want of memory."))

    def _console(self, message: ConsoleMessage) -> None:
        # A failed request is reported with its address, which this message lacks.
        is_repeat = message.text.startswith("Failed to load resource")
        if message.type in ("error", "assert") and not is_repeat:
            self.add(f"console.error: {message.text}")

    def _uncaught(self, found: WebError) -> None:
        self.add(f"Uncaught {found.error.stack or found.error.message}")

    def _failed(self, request: Request) -> None:
        # The page itself gave these up, or left.
        if request.failure != "net::ERR_ABORTED":
            self.add(f"{request.failure}: {request.method} {request.url}")

    def _response(self, response: Response) -> None:
        if response.status >= 400:
            self.add(f"HTTP {response.status}: {response.request.method} {response.url}")

    async def _dialog(self, dialog: Dialog) -> None:
        accepts = self.accepts_dialogs or dialog.type in ("alert", "beforeunload")
        outcome = "accepted" if accepts else "dismissed (see accept_dialogs)"
        self.add(f"A dialog ({dialog.type}) was {outcome}: {dialog.message}")
        with suppress(Error):  # Its page has closed.
            await (dialog.accept(dialog.default_value) if accepts else dialog.dismiss())


LISTEN_SECONDS = 8
QUIET_SECONDS = 0.15
SETTLE_SECONDS = 3


async def wait_for_port(url: str) -> None:
    """A server that has only just been started gets a moment."""
    parts, deadline = urlsplit(url), time.monotonic() + LISTEN_SECONDS
    port, host = parts.port or (443 if parts.scheme == "https" else 80), parts.hostname or ""
    # Chromium takes every name under localhost for both of these.
    addresses = ("127.0.0.1", "::1") if host.endswith("localhost") else (host,)
    while time.monotonic() < deadline:
        for address in addresses:
            with suppress(OSError):
                _, connection = await asyncio.open_connection(address, port)
                return connection.close()
        await asyncio.sleep(0.1)
    hint = "read_job shows whether its server has started, and on which port."
    raise HitchError(Code.PAGE_FAILED, f"Nothing in this job listens on port {port}.", hint)


class PendingRequests:
    """The requests that have had no response yet."""

    def __init__(self, context: BrowserContext) -> None:
        self._waiting: set[Request] = set()
        self._moved_at = 0.0
        context.on("request", self._began)
        context.on("response", lambda response: self._ended(response.request))
        context.on("requestfailed", self._ended)

    def forget(self) -> None:
        """A long poll from before an action is no reason to wait after it."""
        self._waiting.clear()

    async def settled(self) -> None:
        self._moved_at = time.monotonic()
        deadline = self._moved_at + SETTLE_SECONDS
        while (now := time.monotonic()) < deadline:
            if not self._waiting and now - self._moved_at > QUIET_SECONDS:
                return
            await asyncio.sleep(0.02)

    def _began(self, request: Request) -> None:
        self._waiting.add(request)

    def _ended(self, request: Request) -> None:
        self._waiting.discard(request)
        self._moved_at = time.monotonic()
