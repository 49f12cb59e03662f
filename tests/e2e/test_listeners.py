"""Who gets through to the two listeners."""

from contextlib import closing
from http.client import HTTPConnection
from urllib.parse import urlsplit

import httpx2
import pytest

from hitch.bridge.public import MAX_BODY_BYTES
from support.client import Connection


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({}, 200),
        ({"Origin": "https://chatgpt.com"}, 200),
        ({"Origin": "https://other.example"}, 403),
        ({"Host": "other.example"}, 421),
        ({"Authorization": "Bearer wrong"}, 401),
    ],
)
def test_host_origin_and_token_are_checked(served, headers, status):
    assert served.client.post("tools/list", {}, headers)[0] == status


def test_owner_routes_need_the_owners_token_and_the_owners_port(served):
    token = (served.hitch.state_dir / "owner-token").read_text()
    owner, public = served.started["ownerUrl"], served.hitch.url.removesuffix("/mcp")

    def status(base, bearer):
        headers = {"Authorization": f"Bearer {bearer}"}
        return httpx2.get(f"{base}/owner/status", headers=headers, trust_env=False).status_code

    assert status(owner, token) == 200
    assert status(owner, served.client.token) == 401
    assert status(public, token) == 404
    assert Connection(served.hitch.url, token).post("tools/list", {})[0] == 401


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "localhost:9000", "Origin": "http://localhost:9000"}, 200),
        ({"Host": "other.example"}, 421),
        ({"Host": "localhost.other.example"}, 421),
        ({"CF-Connecting-IP": "192.0.2.1"}, 421),
        ({"Origin": "https://chatgpt.com"}, 403),
        ({"Origin": "http://127.0.0.1:1"}, 403),
    ],
)
def test_the_owners_listener_serves_loopback_only_on_any_port(served, headers, status):
    token = (served.hitch.state_dir / "owner-token").read_text()
    url, bearer = f"{served.started['ownerUrl']}/owner/status", {"Authorization": f"Bearer {token}"}
    assert httpx2.get(url, headers=bearer | headers, trust_env=False).status_code == status


def test_the_services_have_only_what_they_need(served):
    (bridge,), (launcher,) = map(served.hitch.containers, ("bridge", "launcher"))
    published = [to for ports in bridge.ports.values() for to in ports]
    assert [to["HostIp"] for to in published] == ["127.0.0.1"] * 2
    assert launcher.exec_run("test -S /hitch/engine.sock").exit_code == 0
    assert bridge.exec_run("test -e /hitch/engine.sock").exit_code == 1
    assert bridge.exec_run("ls /hitch/state").output != b""
    assert launcher.exec_run("ls /hitch/state").output == b""
    assert list(launcher.attrs["NetworkSettings"]["Networks"]) == ["none"]


@pytest.mark.parametrize("listener", ["public", "owner"])
def test_a_body_that_is_too_large_or_too_deep_is_refused(served, listener):
    url, token = served.hitch.url, served.client.token
    if listener == "owner":
        url, token = f"{served.started['ownerUrl']}/owner/token", "wrong"

    def status(body, stated=None):
        headers = {
            "Authorization": f"Bearer {token}",
            "Content-Type": "application/json",
            "Accept": "application/json, text/event-stream",
            "Content-Length": str(stated or len(body)),
        }
        with closing(HTTPConnection(urlsplit(url).netloc, timeout=60)) as web:
            web.request("POST", urlsplit(url).path, body, headers)
            return web.getresponse().status

    # The answer comes although the rest is never sent.
    assert status(b"{", MAX_BODY_BYTES + 1) == 413
    assert status(b"[" * MAX_BODY_BYTES) == 400
    assert served.client("list_workspaces")["workspaces"]


def test_a_body_full_of_wrong_values_does_not_fill_the_bridges_memory(served):
    error = served.client.error("apply_patch", edits=[{}] * (MAX_BODY_BYTES // 5))
    assert error["error"] == "INVALID_ARGUMENTS"
    assert served.client("list_workspaces")["workspaces"]
