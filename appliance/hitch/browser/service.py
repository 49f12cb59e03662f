"""MERGED: write one docstring for this file.

Chromium's life: it starts at the first call, and ends when nobody has needed it for a while.

The service's route for the set-up, which has a tab of its own and runs once at a time.

The routes: one for each thing that a driver does, and the login window.
"""

import asyncio
import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Annotated

from fastapi import APIRouter, Body, FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import Response
from playwright.async_api import Error as PlaywrightError
from playwright.async_api import Page
from starlette.types import ASGIApp, Receive, Scope, Send

from hitch.browser import window
from hitch.browser.access import BrowserAuth, WindowTickets, failure_response
from hitch.browser.connector_setup import ConnectorSetup, SettingsPage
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
from hitch.common.errors import Code, HitchError
from hitch.common.loopback import LoopbackOnly

log = logging.getLogger("hitch.browser")


class BrowserLifecycle:
    def __init__(self, profile: Path, site: str) -> None:
        self._profile = profile
        self._site = site
        # Until the first call: whoever started the container may have gone since.
        self._preferences = BrowserPreferences(idle_minutes=2)
        self._is_wanted = asyncio.Event()
        self._conversations = asyncio.get_running_loop().create_future()
        self._occupants = 0
        self._last_use = time.monotonic()

    def prepare(self, preferences: BrowserPreferences) -> None:
        self._preferences = preferences
        self._is_wanted.set()

    async def conversations(self) -> Conversations:
        # Shielded, so that a caller who gives up does not take the start from the others.
        started: Conversations = await asyncio.shield(self._conversations)
        return started

    @contextmanager
    def occupied(self) -> Iterator[None]:
        self._occupants += 1
        try:
            yield
        finally:
            self._occupants -= 1
            self._last_use = time.monotonic()

    async def until_idle(self) -> None:
        while True:
            await asyncio.sleep(0.25)
            minutes = (time.monotonic() - self._last_use) / 60
            if not self._occupants and minutes > self._preferences.idle_minutes:
                log.info("Idle, so closing")
                return

    async def run(self) -> None:
        """Until it is cancelled, which closes Chromium in good order."""
        await self._is_wanted.wait()
        async with Conversations(
            self._profile, self._site, lambda: self._preferences.selectors, self._preferences.proxy
        ) as conversations:
            self._conversations.set_result(conversations)
            log.info("Chromium is ready")
            await asyncio.Event().wait()

    async def save_cookies(self) -> None:
        """Chromium writes them every 30 s, and whenever it is told to delete some."""
        context = (await self.conversations()).context
        with suppress(PlaywrightError, IndexError):
            session = await context.new_cdp_session(context.pages[0])
            nowhere = {"origin": "https://nothing.invalid", "storageTypes": "cookies"}
            await session.send("Storage.clearDataForOrigin", nowhere)
            await session.detach()


CLOSE_SECONDS = 3


def _connector_routes(stage: BrowserLifecycle) -> APIRouter:
    routes, lock = APIRouter(), asyncio.Lock()

    @routes.post("/connector/ready")
    async def ready() -> None:
        await stage.conversations()

    @routes.post("/connector")
    async def connector(
        order: Annotated[SetupRequest, Body(embed=True)], request: Request
    ) -> SetupOutcome:
        async with lock:
            running = asyncio.create_task(_run(await stage.conversations(), order))
            # After Ctrl+C nothing more may be clicked. With the body read, only a hang-up comes.
            hang_up = asyncio.ensure_future(request.receive())
            hang_up.add_done_callback(lambda _: running.cancel())
            await asyncio.wait([running])
            hang_up.cancel()
            return SetupOutcome() if running.cancelled() else running.result()

    return routes


async def _run(conversations: Conversations, order: SetupRequest) -> SetupOutcome:
    selectors = await asyncio.to_thread(conversations.selectors)
    page = await conversations.context.new_page()
    setup = ConnectorSetup(SettingsPage(page, conversations.site, selectors, order.seconds), order)
    try:
        return await setup.run()
    finally:
        await asyncio.gather(*map(_close, setup.pages))


async def _close(page: Page) -> None:
    # A close that meets a navigation can be lost, and is then waited for without end.
    async for _ in poll(CLOSE_SECONDS):
        if page.is_closed() or page.url == "about:blank":
            break
        with suppress(PlaywrightError):
            await page.goto("about:blank", timeout=CLOSE_SECONDS * 1000)
    with suppress(PlaywrightError, TimeoutError):
        await asyncio.wait_for(page.close(), CLOSE_SECONDS)


_Key = Annotated[ChatKey, Body(embed=True)]
_Flag = Annotated[bool, Body()]
_Url = Annotated[str, Body()]


def create_app(stage: BrowserLifecycle, token_sha256: str) -> ASGIApp:
    app, tickets = FastAPI(openapi_url=None), WindowTickets()
    app.include_router(_driver(stage))
    app.include_router(_owner(stage, tickets))
    app.include_router(window.window_routes())
    app.include_router(_connector_routes(stage))
    app.exception_handler(HitchError)(_refused)
    app.exception_handler(RequestValidationError)(_malformed)

    async def admitted(scope: Scope, receive: Receive, send: Send) -> None:
        # Only who was let in keeps the browser from closing: a call, or a viewer.
        with stage.occupied():
            await app(scope, receive, send)

    return LoopbackOnly(BrowserAuth(admitted, token_sha256, tickets))


def _driver(stage: BrowserLifecycle) -> APIRouter:
    routes = APIRouter()

    @routes.post("/open")
    async def open_(
        key: _Key,
        url: Annotated[str | None, Body()] = None,
        fresh: _Flag = False,
        reload: _Flag = False,
    ) -> ChatView:
        return await (await stage.conversations()).open(key, url, fresh, reload)

    @routes.post("/bound")
    async def bound(key: _Key) -> str | None:
        return await (await stage.conversations()).bound(key)

    @routes.post("/look")
    async def look(key: _Key, reload: _Flag = False) -> ChatView:
        return await (await stage.conversations()).look(key, reload)

    @routes.post("/newest")
    async def newest() -> str | None:
        return await (await stage.conversations()).newest()

    @routes.post("/send")
    async def send(key: _Key, message: ChatMessage) -> SentMessage:
        return await (await stage.conversations()).send(key, message)

    @routes.post("/answer")
    async def answer(key: _Key, message_id: _Key, wait: Annotated[float, Body(ge=0)]) -> ChatAnswer:
        return await (await stage.conversations()).answer(key, message_id, wait)

    @routes.post("/stop")
    async def stop(key: _Key) -> bool:
        return await (await stage.conversations()).stop(key)

    @routes.post("/image")
    async def image(key: _Key, url: _Url) -> ChatFile:
        return await (await stage.conversations()).image(key, url)

    @routes.post("/screenshot")
    async def screenshot(key: _Key) -> ChatFile:
        return await (await stage.conversations()).screenshot(key)

    @routes.post("/close")
    async def close(key: _Key) -> None:
        await (await stage.conversations()).close(key)

    return routes


def _owner(stage: BrowserLifecycle, tickets: WindowTickets) -> APIRouter:
    routes = APIRouter()

    @routes.post("/prepare")
    async def prepare(preferences: BrowserPreferences) -> None:
        stage.prepare(preferences)
        await stage.conversations()

    @routes.post("/resolve")
    async def resolve() -> tuple[SelectorMatch, ...]:
        return await (await stage.conversations()).resolve()

    @routes.post("/login")
    async def login() -> ChatView:
        look = await (await stage.conversations()).show_login()
        # A login that was reported has to outlive a container that is killed the next moment.
        await stage.save_cookies()
        return look

    @routes.post("/ticket")
    async def ticket() -> WindowTicket:
        return tickets.issue()

    return routes


async def _refused(_: Request, error: HitchError) -> Response:
    return failure_response(400, error.code, error.message, error.hint)


async def _malformed(_: Request, error: RequestValidationError) -> Response:
    first = error.errors()[0]
    message = f"{'.'.join(map(str, first['loc'][1:]))}: {first['msg']}."
    return failure_response(400, Code.INVALID_ARGUMENTS, message, "Correct it, and call again.")
