"""hitch behind the owner's own TLS proxy, under another hostname."""

import asyncio
from types import SimpleNamespace

import httpx2
import pytest
from mcp import Client
from mcp.client.oauth import InMemoryOAuthStore, OAuthApp
from mcp.client.streamable_http import streamable_http_client

from support.appliance import Hitch
from support.client import Connection
from support.oauth import redirected, refusal, request_id
from support.tunnels import AsyncThrough, Outsider, Through, certificate
from support.tunnels.edge import Edge

ISSUER = "https://hitch.example.test"
URL = f"{ISSUER}/mcp"


@pytest.fixture(scope="module")
def proxied(engine, tmp_path_factory):
    folder = tmp_path_factory.mktemp("proxied")
    hitch, app, pem = Hitch(folder / "hitch", engine), folder / "app", certificate(folder / "pem")
    app.mkdir()
    try:
        started = hitch.ok("up", "-w", app, "--public-url", "https://Hitch.example.test:443/")
        with Edge(("127.0.0.1", 0), pem, started["localUrl"]) as edge:
            outsider = Outsider(hitch, URL, edge.server_address, pem)
            yield SimpleNamespace(
                hitch=hitch, app=app, pem=pem, edge=edge, started=started, outsider=outsider
            )
            edge.shutdown()
    finally:
        hitch.purge()


def test_the_sdk_pairs_and_works_through_the_proxy(proxied):
    browser, code = proxied.outsider.http, proxied.hitch.pairing_code()

    def web(**options):
        transport = AsyncThrough(proxied.edge.server_address, proxied.pem)
        return httpx2.AsyncClient(transport=transport, trust_env=False, timeout=60, **options)

    async def authorize(auth, challenge):
        page = browser.get((await auth.start_authorization(challenge)).url)
        form = {"request_id": request_id(page), "pairing_code": code}
        answer = browser.post("/oauth/authorize", data=form, headers={"origin": ISSUER})
        assert redirected(answer)["iss"] == ISSUER
        await auth.finish_authorization(answer.headers["location"])

    auth = OAuthApp(
        "SDK client",
        store=InMemoryOAuthStore(),
        redirect_uri="http://127.0.0.1:9/{issuer_hash}/callback",
        authorization_handler=authorize,
        http_client_factory=web,
    ).auth(URL, user_id="owner")

    async def session():
        async with (
            web(auth=auth) as http,
            Client(streamable_http_client(URL, http_client=http)) as client,
        ):
            await auth.refresh()
            result = await client.call_tool("run_command", {"command": ["touch", "made"]})
            assert result.structured_content["exitCode"] == 0

    asyncio.run(session())
    assert (proxied.app / "made").exists()
    status = proxied.hitch.ok("status")
    assert (status["mcpUrl"], status["connection"]["state"]) == (URL, "connected")
    assert [each["role"] for each in status["containers"]] == ["bridge", "launcher"]


def test_up_gives_the_public_address_and_the_steps_in_chatgpt(proxied):
    started = proxied.started
    assert (started["mcpUrl"], started["tunnel"]["kind"]) == (URL, "proxy")
    assert started["connection"]["state"] == "waiting"
    assert URL in " ".join(started["connection"]["advice"])
    assert proxied.hitch.ok("pair")["mcpUrl"] == URL


def test_the_public_host_is_served_and_no_other(proxied):
    outsider = proxied.outsider
    tokens = outsider.connect()
    for headers in ({}, {"origin": "https://chatgpt.com"}, {"host": "hitch.example.test:443"}):
        assert outsider.call(tokens, **headers).status_code == 200
    assert refusal(outsider.call(tokens, host="other.example.test")) == (421, "unknown_host")
    for origin in ("https://other.example.test", "http://hitch.example.test"):
        assert refusal(outsider.call(tokens, origin=origin)) == (403, "foreign_origin")


def test_loopback_still_works_and_each_address_has_its_own_tokens(proxied):
    local = Connection.paired(proxied.started["localUrl"], proxied.hitch.pairing_code())
    assert local("list_workspaces")["workspaces"]
    assert not proxied.outsider.is_admitted({"access_token": local.token})
    public = proxied.outsider.connect()["access_token"]
    assert Connection(local.url, public).post("tools/list", {})[0] == 401


def test_a_stranger_is_shown_no_path_whatever_host_the_proxy_sends(proxied):
    outsider, local = proxied.outsider, httpx2.URL(proxied.started["localUrl"]).netloc.decode()
    proxied.hitch.pairing_code()
    for headers in ({}, {"host": local}):
        query = outsider.query(resource=None)
        page = outsider.http.get("/oauth/authorize", params=query, headers=headers)
        assert "<bdi>app</bdi>" in page.text
        assert str(proxied.app.parent) not in page.text


def test_no_owner_route_is_reached_even_by_a_proxy_aimed_at_the_wrong_port(proxied):
    owner = {"authorization": f"Bearer {(proxied.hitch.state_dir / 'owner-token').read_text()}"}
    assert proxied.outsider.http.get("/owner/status", headers=owner).status_code == 404
    with Edge(("127.0.0.1", 0), proxied.pem, proxied.started["ownerUrl"]) as edge:
        web = httpx2.Client(transport=Through(edge.server_address, proxied.pem), trust_env=False)
        for host in ("hitch.example.test", "127.0.0.1"):
            answer = web.get(f"{ISSUER}/owner/status", headers=owner | {"host": host})
            assert refusal(answer) == (421, "unknown_host")
        edge.shutdown()
