"""Serves the browser container's routes. Chromium starts at the first call, and ends when idle."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Annotated

from fastapi import APIRouter, Body, FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import Response
from playwright.async_api import Error as PlaywrightError
from playwright.async_api import Page
from starlette.types import ASGIApp, Receive, Scope, Send

from hitch.browser import window
from hitch.browser.access import TICKET_SECONDS, BrowserAuth, failure_response, make_window_tickets
from hitch.browser.chromium import is_sandboxed
from hitch.browser.connector_setup import ConnectorSetup
from hitch.browser.conversations import Conversations
from hitch.browser.dom import poll
from hitch.browser.messages import (
    BrowserPreferences,
    ChatAnswer,
    ChatFile,
    ChatKey,
    ChatMessage,
    ChatView,
    SelectorMatch,
    SentMessage,
    SetupOutcome,
    SetupRequest,
    WindowTicket,
)
from hitch.browser.settings_page import SettingsPage, show_in_english
from hitch.browser.sign_in import SignIn
from hitch.common.credentials import ExpiringSecrets
from hitch.common.errors import Code, HitchError
from hitch.common.loopback import LoopbackOnly

log = logging.getLogger("hitch.browser")

CLOSE_SECONDS = 3

_Key = Annotated[ChatKey, Body(embed=True)]
_Flag = Annotated[bool, Body()]
_Url = Annotated[str, Body()]


class BrowserLifecycle:
    """Starts Chromium when it is first wanted, and tracks how long it has been idle."""

    def __init__(self, profile: Path, site: str) -> None:
        self._profile = profile
        self._site = site
        # Until the first call: whoever started the container may have gone since.
        self._preferences = BrowserPreferences(idle_minutes=2)
        self._is_requested = asyncio.Event()
        self._conversations = asyncio.get_running_loop().create_future()
        self._users = 0
        self._last_use = time.monotonic()

    def prepare(self, preferences: BrowserPreferences) -> None:
        self._preferences = preferences
        self._is_requested.set()

    async def conversations(self) -> Conversations:
        # Shielded, so that a caller who gives up does not take the start from the others.
        started: Conversations = await asyncio.shield(self._conversations)
        return started

    async def sign_in(self) -> SignIn:
        await self.conversations()
        return self._sign_in

    @asynccontextmanager
    async def viewing(self) -> AsyncIterator[None]:
        async with (await self.sign_in()).viewing():
            yield

    @contextmanager
    def in_use(self) -> Iterator[None]:
        self._users += 1
        try:
            yield
        finally:
            self._users -= 1
            self._last_use = time.monotonic()

    async def until_idle(self) -> None:
        while True:
            await asyncio.sleep(0.25)
            minutes = (time.monotonic() - self._last_use) / 60
            if not self._users and minutes > self._preferences.idle_minutes:
                log.info("Idle, so closing")
                return

    async def run(self) -> None:
        """Runs Chromium until this is cancelled, which closes it in good order."""
        await self._is_requested.wait()
        async with Conversations(
            self._profile, self._site, lambda: self._preferences.selectors, self._preferences.proxy
        ) as conversations:
            self._sign_in = SignIn(conversations)
            self._conversations.set_result(conversations)
            log.info("Chromium is ready")
            await asyncio.Event().wait()


def create_app(lifecycle: BrowserLifecycle, token_sha256: str) -> ASGIApp:
    app, tickets = FastAPI(openapi_url=None), make_window_tickets()
    app.include_router(_chat_routes(lifecycle))
    app.include_router(_owner_routes(lifecycle, tickets))
    app.include_router(window.window_routes(lifecycle.viewing))
    app.include_router(_connector_routes(lifecycle))
    app.exception_handler(HitchError)(_handle_error)
    app.exception_handler(RequestValidationError)(_handle_invalid_request)

    async def serve(scope: Scope, receive: Receive, send: Send) -> None:
        # Only an authenticated call or viewer keeps the browser from closing. A status does not.
        with nullcontext() if scope["path"] == "/sandboxed" else lifecycle.in_use():
            await app(scope, receive, send)

    return LoopbackOnly(BrowserAuth(serve, token_sha256, tickets))


def _chat_routes(lifecycle: BrowserLifecycle) -> APIRouter:
    routes = APIRouter()

    @routes.post("/open")
    async def open_(
        key: _Key,
        url: Annotated[str | None, Body()] = None,
        fresh: _Flag = False,
        reload: _Flag = False,
    ) -> ChatView:
        return await (await lifecycle.conversations()).open(key, url, fresh, reload)

    @routes.post("/bound")
    async def bound(key: _Key) -> str | None:
        return await (await lifecycle.conversations()).bound(key)

    @routes.post("/look")
    async def look(key: _Key, reload: _Flag = False) -> ChatView:
        return await (await lifecycle.conversations()).look(key, reload)

    @routes.post("/newest")
    async def newest() -> str | None:
        return await (await lifecycle.conversations()).newest()

    @routes.post("/send")
    async def send(key: _Key, message: ChatMessage) -> SentMessage:
        return await (await lifecycle.conversations()).send(key, message)

    @routes.post("/answer")
    async def answer(key: _Key, message_id: _Key, wait: Annotated[float, Body(ge=0)]) -> ChatAnswer:
        return await (await lifecycle.conversations()).answer(key, message_id, wait)

    @routes.post("/stop")
    async def stop(key: _Key) -> bool:
        return await (await lifecycle.conversations()).stop(key)

    @routes.post("/image")
    async def image(key: _Key, url: _Url) -> ChatFile:
        return await (await lifecycle.conversations()).image(key, url)

    @routes.post("/screenshot")
    async def screenshot(key: _Key) -> ChatFile:
        return await (await lifecycle.conversations()).screenshot(key)

    @routes.post("/close")
    async def close(key: _Key) -> None:
        await (await lifecycle.conversations()).close(key)

    return routes


def _owner_routes(lifecycle: BrowserLifecycle, tickets: ExpiringSecrets) -> APIRouter:
    routes = APIRouter()

    @routes.post("/prepare")
    async def prepare(preferences: BrowserPreferences) -> None:
        lifecycle.prepare(preferences)
        await lifecycle.conversations()

    @routes.post("/resolve")
    async def resolve() -> tuple[SelectorMatch, ...]:
        return await (await lifecycle.conversations()).resolve()

    @routes.post("/login")
    async def login() -> ChatView:
        return await (await lifecycle.sign_in()).check()

    @routes.post("/sandboxed")
    def sandboxed() -> bool | None:
        return is_sandboxed()

    @routes.post("/ticket")
    async def ticket() -> WindowTicket:
        return WindowTicket(secret=tickets.issue(), seconds=TICKET_SECONDS)

    return routes


def _connector_routes(lifecycle: BrowserLifecycle) -> APIRouter:
    """Returns the routes that add hitch to ChatGPT. One set-up runs at a time, in its own tab."""
    routes, lock = APIRouter(), asyncio.Lock()

    @routes.post("/connector/ready")
    async def ready() -> None:
        await lifecycle.conversations()

    @routes.post("/connector")
    async def connector(
        order: Annotated[SetupRequest, Body(embed=True)], request: Request
    ) -> SetupOutcome:
        async with lock:
            running = asyncio.create_task(_run_setup(await lifecycle.conversations(), order))
            # After Ctrl+C nothing more may be clicked. With the body read, only a hang-up comes.
            hang_up = asyncio.ensure_future(request.receive())
            hang_up.add_done_callback(lambda _: running.cancel())
            await asyncio.wait([running])
            hang_up.cancel()
            return SetupOutcome() if running.cancelled() else running.result()

    return routes


async def _run_setup(conversations: Conversations, request: SetupRequest) -> SetupOutcome:
    selectors = await asyncio.to_thread(conversations.selectors)
    page = await conversations.chromium.new_page()
    settings = SettingsPage(page, conversations.site, selectors, request.seconds)
    setup = ConnectorSetup(settings, request)
    try:
        # For the consent page. In a tailnet, for one, hitch's public name has a local address.
        with conversations.chromium.egress.allow(request.mcp_url):
            async with show_in_english(page.context, conversations.site):
                return await setup.run()
    finally:
        await asyncio.gather(*map(_close_page, setup.pages))


async def _close_page(page: Page) -> None:
    # A close that meets a navigation can be lost, and is then waited for without end.
    async for _ in poll(CLOSE_SECONDS):
        if page.is_closed() or page.url == "about:blank":
            break
        with suppress(PlaywrightError):
            await page.goto("about:blank", timeout=CLOSE_SECONDS * 1000)
    with suppress(PlaywrightError, TimeoutError):
        await asyncio.wait_for(page.close(), CLOSE_SECONDS)


async def _handle_error(_: Request, error: HitchError) -> Response:
    return failure_response(400, error.code, error.message, error.hint)


async def _handle_invalid_request(_: Request, error: RequestValidationError) -> Response:
    first = error.errors()[0]
    message = f"{'.'.join(map(str, first['loc'][1:]))}: {first['msg']}."
    return failure_response(400, Code.INVALID_ARGUMENTS, message, "Correct it, and call again.")
