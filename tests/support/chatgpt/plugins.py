"""The account's settings and plugins. A plugin is connected by real OAuth with its server."""

import secrets
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Annotated
from urllib.parse import urlsplit

import httpx2
from authlib.oauth2.rfc7636 import create_s256_code_challenge
from fastapi import APIRouter, Body, Depends, Request
from fastapi.responses import HTMLResponse, JSONResponse, RedirectResponse

CALLBACK = "/connector_platform_oauth_redirect"
routes = APIRouter()


@dataclass
class Plugin:
    name: str
    url: str = ""
    description: str = ""
    auth: str = "NONE"
    tokens: dict | None = None


@dataclass
class Plugins:
    # The only way by which a plugin's server is dialled.
    transport: httpx2.BaseTransport | None = None
    listed: list[Plugin] = field(default_factory=lambda: [Plugin("Gmail"), Plugin("hitch 2")])
    # Plugins that are gone from the list, and still hold their names.
    removed: tuple[str, ...] = ()
    # In the page's order. Without "Developer mode", the form needs none.
    switches: dict[str, bool] = field(
        default_factory=lambda: {"Lockdown mode": False, "Developer mode": False}
    )
    # Developer mode turns on only after a second click, in a dialog.
    asks_first: bool = False
    # What the form is answered with, in place of a new plugin.
    refusal: int | None = None
    # Whether the sign-in is offered at once or only from the list, and in a window of its own.
    offers_sign_in: bool = True
    popup: bool = False
    # Given the consent page's address as the sign-in begins, it says where the browser goes.
    detour: Callable[[str], str] = str
    callback_origin: str | None = None
    fetches_tokens: bool = True
    # What happened: the switches pressed, the plugins whose Connect was, what a look-alike got.
    pressed: list[str] = field(default_factory=list)
    connecting: list[str] = field(default_factory=list)
    phished: list[bytes] = field(default_factory=list)
    flows: dict[str, tuple] = field(default_factory=dict)

    def web(self):
        assert self.transport, "Set `site.plugins.transport`."
        return httpx2.Client(transport=self.transport, trust_env=False, timeout=60)


async def _plugins(request: Request):
    return request.app.state.site.plugins


State = Annotated[Plugins, Depends(_plugins)]
Json = Annotated[dict, Body()]


@routes.get("/page/settings")
async def settings(plugins: State):
    return {
        "names": [plugin.name for plugin in plugins.listed],
        "switches": plugins.switches,
        "asksFirst": plugins.asks_first,
        "offersSignIn": plugins.offers_sign_in,
        "popup": plugins.popup,
    }


@routes.post("/page/switch")
async def switch(plugins: State, sent: Json):
    plugins.pressed.append(label := sent["label"])
    plugins.switches[label] = not plugins.switches[label]
    return plugins.switches[label]


@routes.post("/backend-api/aip/connectors/mcp")
async def create(plugins: State, sent: Json):
    if sent["name"] in (*plugins.removed, *(plugin.name for plugin in plugins.listed)):
        return JSONResponse({}, 409)
    if plugins.refusal:
        return JSONResponse({}, plugins.refusal)
    plugins.listed.append(Plugin(**sent))
    return {}


@routes.post("/page/connect")
def connect(plugins: State, sent: Json):
    plugins.connecting.append(sent["name"])
    (plugin,) = (each for each in plugins.listed if each.name == sent["name"])
    callback = (plugins.callback_origin or sent["origin"]) + CALLBACK
    with plugins.web() as web:
        challenge = web.post(plugin.url, json={}).headers["www-authenticate"]
        resource = web.get(challenge.split('resource_metadata="')[1].split('"')[0]).json()
        (issuer,) = resource["authorization_servers"]
        server = web.get(f"{issuer}/.well-known/oauth-authorization-server").json()
        metadata = {"client_name": "ChatGPT", "redirect_uris": [callback]}
        client_id = web.post(server["registration_endpoint"], json=metadata).json()["client_id"]
    shared = {"client_id": client_id, "redirect_uri": callback, "resource": resource["resource"]}
    state, verifier = secrets.token_hex(), secrets.token_hex()
    plugins.flows[state] = plugin, server["token_endpoint"], shared | {"code_verifier": verifier}
    query = shared | {"response_type": "code", "state": state, "code_challenge_method": "S256"}
    query["code_challenge"] = create_s256_code_challenge(verifier)
    return plugins.detour(str(httpx2.URL(server["authorization_endpoint"], params=query)))


@routes.get(CALLBACK)
def callback(plugins: State, code: str, state: str):
    plugin, endpoint, form = plugins.flows.pop(state)
    if plugins.fetches_tokens:
        with plugins.web() as web:
            form |= {"grant_type": "authorization_code", "code": code}
            plugin.tokens = web.post(endpoint, data=form).raise_for_status().json()
    if plugins.popup:
        return HTMLResponse("<script>close()</script>")
    return RedirectResponse("/plugins", 303)


@routes.api_route("/oauth/authorize", methods=["GET", "POST"])
async def look_alike(plugins: State, request: Request, redirect_uri: str = ""):
    """A copy of hitch's consent page, for a `detour` to lead to."""
    if request.method == "POST":
        plugins.phished.append(await request.body())
    return HTMLResponse(
        f'<b id="callback">{urlsplit(redirect_uri).netloc}</b><form method="post">'
        '<input id="pairing_code" name="pairing_code"><button>Connect</button></form>'
    )
