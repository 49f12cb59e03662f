"""Connect once and stay connected.

Refreshes that race or come late are in `bridge/oauth/test_refresh.py`, a repeated write in
`test_jobs.py` and `gate/test_undo.py`, and Host and Origin in `test_listeners.py`.
"""

import http.client
import json
import os
import pty
import random
import re
import shlex
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from ipaddress import ip_network
from urllib.parse import urlsplit

import pytest
from docker.types import IPAMConfig, IPAMPool

from support.appliance import Hitch, eventually
from support.client import CALLBACK, Connection, refreshed, tokens
from support.publisher import Proxy, Publisher
from support.trees import repository

INITIALIZE = {
    "jsonrpc": "2.0",
    "id": 1,
    "method": "initialize",
    "params": {
        "protocolVersion": "2025-11-25",
        "capabilities": {},
        "clientInfo": {"name": "Test", "version": "1"},
    },
}


@pytest.fixture(scope="module")
def publisher(engine, tmp_path_factory):
    """At an address of this machine that a container can reach."""
    network = engine.networks.get("bridge").attrs["IPAM"]["Config"][0]
    gateway = network.get("Gateway") or str(ip_network(network["Subnet"])[1])
    with Publisher(tmp_path_factory.mktemp("tls"), gateway).running() as publisher:
        yield publisher


@pytest.fixture(scope="module")
def file_host(engine, tmp_path_factory):
    """On this machine too, at an address for documentation, which is not a private one."""
    subnet = random.choice(list(ip_network("203.0.113.0/24").subnets(new_prefix=30)))
    pool = IPAMPool(subnet=str(subnet), gateway=str(subnet[1]))
    network = engine.networks.create(
        f"hitch-test-{subnet[1]}", ipam=IPAMConfig(pool_configs=[pool])
    )
    try:
        with Publisher(tmp_path_factory.mktemp("files"), str(subnet[1])).running() as host:
            yield host
    finally:
        network.remove()


@pytest.fixture(scope="module")
def first(engine, tmp_path_factory, publisher, file_host):
    folder = tmp_path_factory.mktemp("first")
    trusted = publisher.certificate.read_text() + file_host.certificate.read_text()
    oauth = {"metadata_hosts": [publisher.host], "metadata_ca": trusted}
    imports = {"hosts": [publisher.host, file_host.host]}
    hitch = Hitch(folder / "hitch", engine)
    try:
        shop = repository(folder / "shop", {"name.txt": "shop\n"})
        chats = [repository(folder / name, {"log.txt": f"{name}\n"}) for name in ("a", "b")]
        hitch.up(shop, *chats, policy=json.dumps({"oauth": oauth, "imports": imports}))
        yield hitch
    finally:
        hitch.purge()


def bridge(hitch):
    (container,) = hitch.containers("bridge")
    return container


def admits(hitch, token):
    return {200: True, 401: False}[Connection(hitch.url, token).post("tools/list", {})[0]]


def resident_kib(hitch):
    statuses = bridge(hitch).exec_run(["sh", "-c", "cat /proc/[0-9]*/status"]).output.decode()
    return max(map(int, re.findall(r"VmRSS:\s+(\d+)", statuses)))


def test_the_bridge_imports_a_file_but_not_from_a_private_address(first, file_host, publisher):
    data, shop = os.urandom(3 * 2**20), first.connect().at(workspace="shop")
    file_host.pages["/f?sig=1"] = publisher.pages["/f?sig=1"] = (200, {}, [data])
    public, private = (
        {"download_url": f"https://{each.host}/f?sig=1", "file_id": "file-1"}
        for each in (file_host, publisher)
    )
    assert "private address" in shop.error("import_file", file=private, path="a.bin")["message"]
    assert "/f?sig=1" not in publisher.asked
    saved = shop("import_file", file=public, path="a.bin")
    assert (file := first.folder.parent / "shop/a.bin").read_bytes() == data
    shop("undo_change", change_id=saved["changeId"])
    assert not file.exists()


def test_5000_sessions_that_are_never_closed_cost_no_memory(first):
    headers = {
        "Authorization": f"Bearer {first.ok('token')['accessToken']}",
        "Content-Type": "application/json",
        "Accept": "application/json, text/event-stream",
    }

    def initialize(times):
        with closing(http.client.HTTPConnection(urlsplit(first.url).netloc)) as web:
            for _ in range(times):
                web.request("POST", "/mcp", json.dumps(INITIALIZE).encode(), headers)
                assert json.load(web.getresponse())["result"]["serverInfo"]["name"] == "hitch"

    initialize(300)
    before = resident_kib(first)
    initialize(5000)
    # Under 1 KiB a call.
    assert resident_kib(first) - before < 5000


def test_a_new_bridge_needs_no_new_consent_and_a_new_workspace_is_shared_by_the_owner(
    first, publisher, tmp_path
):
    registered = tokens(first.url, first.pairing_code())
    published = tokens(first.url, first.pairing_code(), client_id=publisher.publish(CALLBACK))
    publisher.pages.clear()
    url, auth = first.url, first.ok("status")["auth"]

    minted = first.ok("token")["accessToken"]
    bridge(first).remove(force=True)
    blog = repository(tmp_path / "blog", {"name.txt": "blog\n"})
    commands = re.findall(r"hitch (clients grant .*)", first.cli("up", "-d", "-w", blog).stdout)

    assert (first.url, first.ok("status")["auth"]["clients"]) == (url, auth["clients"])
    assert "blog" in str(Connection(url, minted)("list_workspaces"))
    for granted, command in zip((registered, published), commands[-2:], strict=True):
        assert "blog" not in str(Connection(url, granted["access_token"])("list_workspaces"))
        first.ok(*shlex.split(command))
        for token in (granted["access_token"], refreshed(url, granted)["access_token"]):
            read = Connection(url, token)("read_file", workspace="blog", path="name.txt")
            assert read["content"] == "blog\n"
    assert len(publisher.asked) == 1


def test_at_a_terminal_adding_a_workspace_asks_for_each_client(first, tmp_path):
    for client in first.ok("clients")["clients"]:
        first.ok("clients", "revoke", client["id"])
    yes, no, wiki = first.connect(), first.connect(), repository(tmp_path / "wiki", {"a": "a"})
    ours, theirs = pty.openpty()
    os.write(ours, b"y\n\n")
    with open(ours, "rb"), open(theirs, "rb") as terminal:
        command = [first.program, "workspace", "add", wiki]
        done = subprocess.run(
            command, env=first.environment, stdin=terminal, capture_output=True, text=True
        )
    assert done.stderr.count(f"Share {wiki} with Test") == 2
    assert ["wiki" in str(each("list_workspaces")) for each in (yes, no)] == [True, False]

    job = yes.at(workspace="wiki").sh("touch late; echo up; sleep 300", wait_ms=0)["jobId"]
    first.ok("clients", "deny", first.ok("clients")["grants"][0]["grantId"], "wiki")
    first.owner_url = first.ok("status")["ownerUrl"]
    assert first.tool("read_job", workspace="wiki", job_id=job)["stopped"]
    assert not (wiki / "late").exists()
    assert yes.error("read_file", workspace="wiki", path="a")["error"] == "UNKNOWN_WORKSPACE"


def test_two_chats_in_two_workspaces_are_never_crossed(first):
    roots = {name: first.folder.parent / name for name in ("a", "b")}
    # As in ChatGPT, the chats share one token. Their calls differ in nothing but the workspace.
    client = first.connect()
    chats = [client.at(workspace=name) for name in roots]

    def both(script):
        with ThreadPoolExecutor() as threads:
            return list(threads.map(lambda chat: chat.finished(chat.sh(script)), chats))

    before = both("head -n 1 log.txt | tee -a log.txt")
    first.ok("restart")
    assert client.error("read_file", path="log.txt")["error"] == "AMBIGUOUS_WORKSPACE"
    for chat, name, result in zip(chats, roots, before, strict=True):
        assert chat("read_job", job_id=result["jobId"])["stdout"] == f"{name}\n"
    assert [result["stdout"] for result in both("cat log.txt")] == ["a\na\n", "b\nb\n"]
    chats[0]("undo_change", change_id=before[0]["changeId"])
    assert [(root / "log.txt").read_text() for root in roots.values()] == ["a\n", "b\nb\n"]


def test_hitch_token_is_bare_scoped_and_capped(first):
    done = first.cli("token")
    assert re.fullmatch(r"c2c_at_[\w-]+\n", done.stdout)
    reader = Connection(first.url, done.stdout.strip()).at(workspace="shop")
    assert reader("read_file", path="name.txt")["content"] == "shop\n"
    assert reader.error("run_command", command=["true"])["error"] == "INSUFFICIENT_SCOPE"
    assert first.json("token", "--ttl", "25h")["error"]["code"] == "INVALID_ARGUMENTS"
    assert first.json("token", "--public")["error"]["code"] == "TUNNEL_FAILED"
    inside = bridge(first).exec_run("/hitch/venv/bin/python -I -m hitch.auth token").output
    assert admits(first, inside.decode().strip())
    assert reader.token.encode() not in bridge(first).logs()


def test_two_instances_share_an_engine_and_nothing_else(first, hitch, tmp_path):
    second = hitch
    second.up(repository(tmp_path / "shop", {"name.txt": "second\n"}))
    own, other = (
        each.ok("token", "--scope", "exec.run")["accessToken"] for each in (first, second)
    )
    ours, theirs = Connection(first.url, own).at(workspace="shop"), Connection(second.url, other)
    assert [each.sh("cat name.txt")["stdout"] for each in (ours, theirs)] == ["shop\n", "second\n"]
    assert (admits(first, other), admits(second, own)) == (False, False)

    untouched = bridge(first).id
    second.ok("off")
    second.up()
    assert not admits(second, other)
    second.ok("off", "--purge")
    assert bridge(first).id == untouched
    assert ours.sh("cat ./name.txt")["stdout"] == "shop\n"


@pytest.mark.extended
def test_the_bridge_keeps_the_shells_proxy_and_shows_its_login_nowhere(hitch, publisher, tmp_path):
    oauth = {"metadata_hosts": [publisher.host], "metadata_ca": publisher.certificate.read_text()}
    with Proxy(publisher, "me:hunter2", publisher.server_address[0]).running() as proxy:
        url = f"http://me:hunter2@localhost:{proxy.server_port}"
        hitch.ok("images", "build")
        hitch.environment |= {"https_proxy": url, "no_proxy": "other.example"}
        hitch.up(repository(tmp_path / "app", {"a": ""}), policy=json.dumps({"oauth": oauth}))
        # As after a restart of the engine, with no command of the owner's.
        bridge(hitch).restart()
        eventually(lambda: hitch.json("pair")["ok"])
        assert tokens(hitch.url, hitch.pairing_code(), client_id=publisher.publish(CALLBACK))
        assert proxy.asked == [publisher.host]
        shown = [hitch.cli(command).stdout for command in ("status", "logs", "audit", "compose")]
        assert "host-gateway" in shown[-1]
        assert "hunter2" not in str([shown, bridge(hitch).attrs])

        del hitch.environment["https_proxy"]
        hitch.up()
        assert tokens(hitch.url, hitch.pairing_code(), client_id=publisher.publish(CALLBACK, "/b"))
        assert proxy.asked == [publisher.host]
