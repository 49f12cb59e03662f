"""What a developer would see in the console and the network panel, and what was turned away."""

from collections import Counter
from contextlib import suppress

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

from hitch.browser.preview.messages import clipped

MAX_PROBLEMS = 15
PROBLEM_CHARS = 350


class Problems:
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
        problem = clipped(untrusted, PROBLEM_CHARS)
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
