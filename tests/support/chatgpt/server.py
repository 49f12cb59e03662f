"""The site's routes, served from a thread."""

import secrets
import socket
import threading
import time
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import uvicorn
from fastapi import APIRouter, Body, Depends, FastAPI, HTTPException, Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse
from fastapi.staticfiles import StaticFiles

from support.chatgpt import editor, markup, plugins, replies
from support.chatgpt.account import MODELS, Account, Turn, Upload
from support.chatgpt.labels import LABELS

YEAR = 365 * 24 * 3600
routes = APIRouter()


class StandIn(Account):
    def __init__(self, host="127.0.0.1", markup="current", language="de"):
        super().__init__()
        self.faults.markup, self.faults.language = markup, language
        self.uploads = {}
        self.plugins = plugins.Plugins()
        # Of each page that was served.
        self.languages = []
        self.visitor = secrets.token_hex()
        app = FastAPI(openapi_url=None)
        app.state.site = self
        app.mount("/static", StaticFiles(directory=Path(__file__).with_name("static")))
        app.mount("/modules", StaticFiles(directory=editor.modules()))
        app.include_router(routes)
        app.include_router(plugins.routes)
        self._socket = socket.create_server((host, 0))
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.port = self._socket.getsockname()[1]
        self.url = f"http://{host}:{self.port}"
        config = uvicorn.Config(app, log_config=None, access_log=False, timeout_graceful_shutdown=1)
        self._server = uvicorn.Server(config)
        self._thread = threading.Thread(
            target=self._server.run, args=([self._socket],), daemon=True
        )

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self.closed = self._server.should_exit = True
        self._thread.join()
        self._socket.close()
        if self.errors:
            raise ExceptionGroup("A responder failed.", self.errors)

    def admits(self, request, conversation=None):
        if conversation is not None:
            conversation.requests += 1
        walled = self.faults_in(conversation).login
        return not walled or request.cookies.get("session") in self.sessions

    def page(self, request, script, conversation=None, **settings):
        faults = self.faults_in(conversation)
        asked = request.cookies.get("oai-locale", faults.language)
        self.languages.append(asked[:2])
        settings["words"] = LABELS[asked[:2]]
        if faults.challenge:
            return HTMLResponse(markup.challenge(settings["words"]), 403)
        settings |= {"faults": asdict(faults), "wall": not self.admits(request, conversation)}
        response = HTMLResponse(markup.page(script, settings))
        response.set_cookie("visitor", self.visitor, max_age=YEAR, httponly=True)
        return response


async def _site(request: Request):
    return request.app.state.site


Site = Annotated[StandIn, Depends(_site)]
Json = Annotated[dict, Body()]


@routes.get("/")
@routes.get("/plugins")
@routes.get("/c/{id}")
@routes.get("/c/{id}/")
@routes.get("/g/{project}/project")
@routes.get("/g/{project}/c/{id}")
@routes.get("/g/{project}/c/{id}/")
async def chat(site: Site, request: Request, id: str = "", project: str = ""):
    settings = {"id": id, "project": project, "loaded": next(site.moments), "models": MODELS}
    return site.page(request, "page.js", site.conversations.get(id), **settings)


@routes.get("/settings/plugins-settings")
async def settings_page(site: Site, request: Request):
    return RedirectResponse("/") if site.faults.markup == "older" else await chat(site, request)


@routes.get("/api/auth/session")
async def session(site: Site, request: Request):
    if site.faults.no_session_route:
        raise HTTPException(404)
    return {"user": {"id": "owner"}, "accessToken": "dummy"} if site.admits(request) else {}


@routes.get("/auth/login")
async def login_form():
    return HTMLResponse(markup.LOGIN)


@routes.post("/auth/login")
async def login(site: Site):
    site.sessions.add(session := secrets.token_hex())
    response = RedirectResponse("/", 303)
    response.set_cookie("session", session, max_age=YEAR, httponly=True)
    return response


@routes.get("/page/view")
async def view(site: Site, request: Request, id: str, loaded: int, style: str, language: str):
    conversation = site.conversations.get(id)
    shown = {"turns": [], "sidebar": [], "challenge": site.faults_in(conversation).challenge}
    if not site.admits(request, conversation):
        return shown | {"wall": True}
    listed = [c for c in list(site.conversations.values()) if c and c.addressed and not c.deleted]
    shown["sidebar"] = [(c.path, c[0].text[:30]) for c in reversed(listed[-28:])]
    if conversation is None or conversation.deleted:
        return shown | {"missing": bool(id)}
    writing = conversation.writing
    busy = writing is not None and writing.hidden_before < loaded
    turns = [turn for turn in conversation if turn.hidden_before < loaded]
    return shown | {
        "busy": busy,
        "stoppable": busy and not isinstance(writing.pause, replies.Still | replies.Confirm),
        "turns": markup.THREADS[style](turns, LABELS[language]),
        "path": conversation.path if conversation.addressed else None,
        "limited": conversation.limited_at > loaded,
    }


@routes.post("/page/send")
def send(site: Site, request: Request, sent: Json):
    conversation = site.conversations.get(sent["id"])
    if not site.admits(request, conversation) or getattr(conversation, "deleted", False):
        site.refused.append(sent["text"])
        return {"id": sent["id"]}
    time.sleep(sent["delay"])
    if conversation is None:
        conversation = site.begin(sent["project"])
    files = tuple(site.uploads[name] for name in sent["files"])
    site.receive(conversation, Turn("user", sent["text"], sent["model"], files, sent.get("effort")))
    return {"id": conversation.id}


@routes.post("/page/act")
async def act(site: Site, sent: Json):
    if turn := getattr(site.conversations.get(sent["id"]), "writing", None):
        if sent["act"] == "stop":
            turn.stopped = True
        else:
            turn.confirmed, turn.pause = sent["act"] == "confirm", None


@routes.post("/page/upload")
async def upload(site: Site, request: Request, name: str, type: str):
    site.uploads[key := secrets.token_hex()] = Upload(name, type, await request.body())
    return key


@routes.get("/files/{id}/{number}")
async def image(site: Site, request: Request, id: str, number: int):
    if request.cookies.get("visitor") != site.visitor:
        raise HTTPException(403)
    (turn,) = (t for turns in list(site.conversations.values()) for t in turns if t.id == id)
    return Response(turn.images[number].data, media_type=turn.images[number].mime_type)
