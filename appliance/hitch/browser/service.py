"""The routes: one for each thing that a driver does, and the login window."""

from typing import Annotated

from fastapi import APIRouter, Body, FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from hitch.browser import window
from hitch.browser.access import Admission, Tickets, failure
from hitch.browser.connector import routes as connector
from hitch.browser.messages import Answer, File, Key, Look, Message, Resolved, Sent
from hitch.browser.service_messages import Preferences, Ticket
from hitch.browser.service_stage import Stage
from hitch.errors import Code, HitchError
from hitch.loopback import LoopbackOnly

_Key = Annotated[Key, Body(embed=True)]
_Flag = Annotated[bool, Body()]
_Url = Annotated[str, Body()]


def application(stage: Stage, token_sha256: str) -> ASGIApp:
    app, tickets = FastAPI(openapi_url=None), Tickets()
    app.include_router(_driver(stage))
    app.include_router(_owner(stage, tickets))
    app.include_router(window.router())
    app.include_router(connector.router(stage))
    app.exception_handler(HitchError)(_refused)
    app.exception_handler(RequestValidationError)(_malformed)

    async def admitted(scope: Scope, receive: Receive, send: Send) -> None:
        # Only who was let in keeps the browser from closing: a call, or a viewer.
        with stage.occupied():
            await app(scope, receive, send)

    return LoopbackOnly(Admission(admitted, token_sha256, tickets))


def _driver(stage: Stage) -> APIRouter:
    routes = APIRouter()

    @routes.post("/open")
    async def open_(
        key: _Key,
        url: Annotated[str | None, Body()] = None,
        fresh: _Flag = False,
        reload: _Flag = False,
    ) -> Look:
        return await (await stage.conversations()).open(key, url, fresh, reload)

    @routes.post("/bound")
    async def bound(key: _Key) -> str | None:
        return await (await stage.conversations()).bound(key)

    @routes.post("/look")
    async def look(key: _Key, reload: _Flag = False) -> Look:
        return await (await stage.conversations()).look(key, reload)

    @routes.post("/newest")
    async def newest() -> str | None:
        return await (await stage.conversations()).newest()

    @routes.post("/send")
    async def send(key: _Key, message: Message) -> Sent:
        return await (await stage.conversations()).send(key, message)

    @routes.post("/answer")
    async def answer(key: _Key, message_id: _Key, wait: Annotated[float, Body(ge=0)]) -> Answer:
        return await (await stage.conversations()).answer(key, message_id, wait)

    @routes.post("/stop")
    async def stop(key: _Key) -> bool:
        return await (await stage.conversations()).stop(key)

    @routes.post("/image")
    async def image(key: _Key, url: _Url) -> File:
        return await (await stage.conversations()).image(key, url)

    @routes.post("/screenshot")
    async def screenshot(key: _Key) -> File:
        return await (await stage.conversations()).screenshot(key)

    @routes.post("/close")
    async def close(key: _Key) -> None:
        await (await stage.conversations()).close(key)

    return routes


def _owner(stage: Stage, tickets: Tickets) -> APIRouter:
    routes = APIRouter()

    @routes.post("/prepare")
    async def prepare(preferences: Preferences) -> None:
        stage.prepare(preferences)
        await stage.conversations()

    @routes.post("/resolve")
    async def resolve() -> tuple[Resolved, ...]:
        return await (await stage.conversations()).resolve()

    @routes.post("/login")
    async def login() -> Look:
        look = await (await stage.conversations()).show_login()
        # A login that was reported has to outlive a container that is killed the next moment.
        await stage.save_cookies()
        return look

    @routes.post("/ticket")
    async def ticket() -> Ticket:
        return tickets.issue()

    return routes


async def _refused(_: Request, error: HitchError) -> Response:
    return failure(400, error.code, error.message, error.hint)


async def _malformed(_: Request, error: RequestValidationError) -> Response:
    first = error.errors()[0]
    message = f"{'.'.join(map(str, first['loc'][1:]))}: {first['msg']}."
    return failure(400, Code.INVALID_ARGUMENTS, message, "Correct it, and call again.")
