"""Watches a page's events: the problems that it reports, and the requests that it waits for."""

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

LISTEN_SECONDS = 8
QUIET_SECONDS = 0.15
SETTLE_SECONDS = 3


class PageProblems:
    """Collects what the console and the network panel would show, and what was refused."""

    def __init__(self, context: BrowserContext) -> None:
        self.accepts_dialogs = False
        self._counts: Counter[str] = Counter()
        self._left_out = 0
        context.on("console", self._on_console)
        context.on("weberror", self._on_uncaught)
        context.on("requestfailed", self._on_request_failed)
        context.on("response", self._on_response)
        context.on("dialog", self._on_dialog)
        context.on("page", self._watch)

    def add(self, untrusted: str) -> None:
        """Counts a problem. The first ones are kept, since the rest often follow from them."""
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

    def _on_console(self, message: ConsoleMessage) -> None:
        # A failed request is reported with its address, which this message lacks.
        is_repeat = message.text.startswith("Failed to load resource")
        if message.type in ("error", "assert") and not is_repeat:
            self.add(f"console.error: {message.text}")

    def _on_uncaught(self, found: WebError) -> None:
        self.add(f"Uncaught {found.error.stack or found.error.message}")

    def _on_request_failed(self, request: Request) -> None:
        # The page itself gave these up, or left.
        if request.failure != "net::ERR_ABORTED":
            self.add(f"{request.failure}: {request.method} {request.url}")

    def _on_response(self, response: Response) -> None:
        if response.status >= 400:
            self.add(f"HTTP {response.status}: {response.request.method} {response.url}")

    async def _on_dialog(self, dialog: Dialog) -> None:
        accepts = self.accepts_dialogs or dialog.type in ("alert", "beforeunload")
        outcome = "accepted" if accepts else "dismissed (see accept_dialogs)"
        self.add(f"A dialog ({dialog.type}) was {outcome}: {dialog.message}")
        with suppress(Error):  # Its page has closed.
            await (dialog.accept(dialog.default_value) if accepts else dialog.dismiss())


class PendingRequests:
    """Tracks the requests that have had no response yet."""

    def __init__(self, context: BrowserContext) -> None:
        self._waiting: set[Request] = set()
        self._last_activity = 0.0
        context.on("request", self._on_request)
        context.on("response", lambda response: self._on_request_end(response.request))
        context.on("requestfailed", self._on_request_end)

    def forget(self) -> None:
        """Forgets earlier requests: a long poll from before an action is no reason to wait."""
        self._waiting.clear()

    async def wait_until_quiet(self) -> None:
        self._last_activity = time.monotonic()
        deadline = self._last_activity + SETTLE_SECONDS
        while (now := time.monotonic()) < deadline:
            if not self._waiting and now - self._last_activity > QUIET_SECONDS:
                return
            await asyncio.sleep(0.02)

    def _on_request(self, request: Request) -> None:
        self._waiting.add(request)

    def _on_request_end(self, request: Request) -> None:
        self._waiting.discard(request)
        self._last_activity = time.monotonic()


async def wait_for_port(url: str) -> None:
    """Waits a moment for a server that has only just been started."""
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
