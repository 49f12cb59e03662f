"""The service's route for the set-up, which has a tab of its own and runs once at a time."""

import asyncio
from contextlib import suppress
from typing import Annotated

from fastapi import APIRouter, Body, Request
from playwright.async_api import Error as PlaywrightError
from playwright.async_api import Page

from hitch.browser.connector.messages import Order, Outcome
from hitch.browser.connector.screen import Screen
from hitch.browser.connector.setup import Setup
from hitch.browser.conversations import Conversations
from hitch.browser.pacing import during
from hitch.browser.service_stage import Stage

CLOSE_SECONDS = 3


def router(stage: Stage) -> APIRouter:
    routes, lock = APIRouter(), asyncio.Lock()

    @routes.post("/connector/ready")
    async def ready() -> None:
        await stage.conversations()

    @routes.post("/connector")
    async def connector(order: Annotated[Order, Body(embed=True)], request: Request) -> Outcome:
        async with lock:
            running = asyncio.create_task(_run(await stage.conversations(), order))
            # After Ctrl+C nothing more may be clicked. With the body read, only a hang-up comes.
            hang_up = asyncio.ensure_future(request.receive())
            hang_up.add_done_callback(lambda _: running.cancel())
            await asyncio.wait([running])
            hang_up.cancel()
            return Outcome() if running.cancelled() else running.result()

    return routes


async def _run(conversations: Conversations, order: Order) -> Outcome:
    selectors = await asyncio.to_thread(conversations.selectors)
    page = await conversations.context.new_page()
    setup = Setup(Screen(page, conversations.site, selectors, order.seconds), order)
    try:
        return await setup.run()
    finally:
        await asyncio.gather(*map(_close, setup.pages))


async def _close(page: Page) -> None:
    # A close that meets a navigation can be lost, and is then waited for without end.
    async for _ in during(CLOSE_SECONDS):
        if page.is_closed() or page.url == "about:blank":
            break
        with suppress(PlaywrightError):
            await page.goto("about:blank", timeout=CLOSE_SECONDS * 1000)
    with suppress(PlaywrightError, TimeoutError):
        await asyncio.wait_for(page.close(), CLOSE_SECONDS)
