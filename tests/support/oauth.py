"""A real server on loopback with the OAuth routes, and a client that can misbehave."""

import re
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from urllib.parse import parse_qsl, urlsplit

import httpx2
import uvicorn
from fastapi import FastAPI, Request
from fastapi.responses import JSONResponse
from starlette.routing import Route, request_response

from hitch.bridge.oauth.addresses import BridgeAddresses
from hitch.bridge.oauth.authority import Authority
from hitch.bridge.oauth.consent_page import ConsentOffer, OfferedWorkspace
from hitch.bridge.oauth.endpoints import BearerCheck, oauth_routes
from hitch.bridge.public import HostCheck
from hitch.policy.schema import Tier

# Never fetched: the client here follows no redirect.
CALLBACK = "https://client.example/callback"
# The example in RFC 7636, appendix B.
VERIFIER = "dBjftJeZ4CVP-mB92K27uhbUJU1p1r_wW1gFWFOEjXk"
CHALLENGE = "E9Melhoa2OwvFrEMTJguCHaoeK1t8URWbuGJSstw-cM"

MINUTE, HOUR, DAY = 60, 3600, 86400

OFFER = ConsentOffer(
    (
        OfferedWorkspace("shop-id", "shop", "/home/dev/shop", Tier.WRITE_EXEC),
        OfferedWorkspace("notes-id", "notes", "/home/dev/notes", Tier.WRITE),
        OfferedWorkspace("vendor-id", "vendor", "/home/dev/vendor", Tier.READONLY),
    )
)


@dataclass
class Clock:
    now: float = 1_800_000_000.0

    def __call__(self) -> float:
        return self.now


async def show_access(request: Request) -> JSONResponse:
    return JSONResponse(request.scope["hitch.access"].model_dump(mode="json"))


def application(authority: Authority, url: str, offer=OFFER):
    addresses = BridgeAddresses(url)
    endpoint = BearerCheck(request_response(show_access), authority, addresses)
    app = FastAPI(routes=[Route("/mcp", endpoint)])
    app.include_router(oauth_routes(authority, addresses, lambda: offer))
    return HostCheck(app, addresses)


@contextmanager
def serving(app_for_url) -> Iterator[str]:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        server = uvicorn.Server(uvicorn.Config(app_for_url(url), log_config=None, lifespan="on"))
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        while thread.is_alive() and not server.started:
            time.sleep(0.005)
        try:
            yield url
        finally:
            server.should_exit = True
            thread.join()


def redirected(response: httpx2.Response) -> dict[str, str]:
    assert response.status_code == 303, response.text
    return dict(parse_qsl(urlsplit(response.headers["location"]).query))


def refusal(response: httpx2.Response) -> tuple[int, str | None]:
    return response.status_code, response.json().get("error")


def request_id(page: httpx2.Response) -> str:
    return re.search(r'name="request_id" value="([^"]+)"', page.text)[1]


def present(fields: dict) -> dict:
    return {name: value for name, value in fields.items() if value is not None}


class Caller:
    """Each step is right by default. A keyword replaces a field, and None leaves it out."""

    def __init__(self, http: httpx2.Client, authority: Authority, **metadata) -> None:
        self.http = http
        self.authority = authority
        self.url = str(http.base_url).rstrip("/")
        self.client_id = self.register(**metadata).json()["client_id"]

    def register(self, **changes) -> httpx2.Response:
        metadata = {"client_name": "ChatGPT", "redirect_uris": [CALLBACK]}
        return self.http.post("/oauth/register", json=present(metadata | changes))

    def query(self, **changes) -> dict:
        fields = {
            "response_type": "code",
            "client_id": self.client_id,
            "redirect_uri": CALLBACK,
            "state": "a b&c",
            "code_challenge": CHALLENGE,
            "code_challenge_method": "S256",
            "resource": f"{self.url}/mcp",
        }
        return present(fields | changes)

    def ask(self, **changes) -> httpx2.Response:
        return self.http.get("/oauth/authorize", params=self.query(**changes))

    def answer(self, pairing_code: str, ticket: str | None = None) -> httpx2.Response:
        form = {"request_id": ticket or request_id(self.ask()), "pairing_code": pairing_code}
        return self.http.post("/oauth/authorize", data=form)

    def pairing_code(self) -> str:
        return self.authority.new_pairing().pairing_code

    def code(self, **changes) -> str:
        return redirected(self.answer(self.pairing_code(), request_id(self.ask(**changes))))["code"]

    def redeem(self, code: str, **changes) -> httpx2.Response:
        fields = {"code": code, "code_verifier": VERIFIER, "redirect_uri": CALLBACK}
        return self._token("authorization_code", fields | changes)

    def refresh(self, tokens: dict, **changes) -> httpx2.Response:
        return self._token("refresh_token", {"refresh_token": tokens["refresh_token"]} | changes)

    def connect(self, **changes) -> dict:
        return self.redeem(self.code(**changes)).raise_for_status().json()

    def call(self, tokens: dict, **headers) -> httpx2.Response:
        bearer = {"authorization": f"Bearer {tokens['access_token']}"}
        return self.http.post("/mcp", headers=bearer | headers)

    def is_admitted(self, tokens: dict) -> bool:
        return {200: True, 401: False}[self.call(tokens).status_code]

    def _token(self, kind: str, fields: dict) -> httpx2.Response:
        common = {"grant_type": kind, "client_id": self.client_id, "resource": f"{self.url}/mcp"}
        return self.http.post("/oauth/token", data=present(common | fields))
