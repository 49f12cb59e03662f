"""Two appliances on one engine, one calling the other at its loopback address."""

import json
from concurrent.futures import ThreadPoolExecutor

import httpx2
import pytest

from hitch.common import callers
from hitch.common.callers import Scope
from hitch_cli.deploy.links import InstanceLink

STORED = """
import sqlite3
from hitch.common.locations import STATE
file = STATE / "toolsets/machines/instance/machines.db"
print(sqlite3.connect(file).execute("SELECT machine FROM machines").fetchone()[0])
"""
NARROWER = "toolsets: [machines]\ntools: {apply_patch: deny}\n"


class Pair:
    def __init__(self, near, far):
        self.near, self.far = near, far
        self.link = InstanceLink(near.hitch.id, far.hitch.id)

    def outcome(self, tool, **arguments):
        inner = {"machine": "far", "tool": tool, "arguments": arguments}
        return self.near.client.outcome("call_capability", name="machine_call", arguments=inner)

    def __call__(self, tool, **arguments):
        is_error, data = self.outcome(tool, **arguments)
        assert not is_error, data
        return data["result"]

    def error(self, tool, **arguments):
        is_error, data = self.outcome(tool, **arguments)
        assert is_error, data
        return data

    def grant(self):
        (bridge,) = self.near.hitch.containers("bridge")
        return json.loads(bridge.exec_run(["/hitch/venv/bin/python", "-c", STORED]).output)["grant"]

    def networks(self):
        return self.near.hitch.engine.networks.list(names=[self.link.network])


@pytest.fixture(scope="module")
def pair(serve):
    pair = Pair(serve("toolsets: [machines, flow]"), serve(NARROWER))
    (pair.far.workspace / "a.txt").write_text("far away\n")
    (pair.far.workspace / ".env").write_text("KEY=hidden\n")
    far = pair.far.hitch
    add = ("machine", "add", "far", far.url, "-w", "workspace")
    added = pair.near.hitch.ok(*add, input=f"{far.pairing_code()}\r\n")
    assert "clients that have workspace" in pair.near.hitch.cli("machine", "list").stdout
    pair.client_id = added["machine"]["clientId"]
    return pair


def test_a_read_and_a_command_work_within_the_remotes_policy(pair):
    assert "far away" in json.dumps(pair("read_file", path="a.txt"))
    ran = pair("run_command", command=["bash", "-c", "cat a.txt .env; ls /sys/class/net"])
    assert ran["stdout"] == "far away\nlo\n"
    assert pair.error("read_file", path=".env")["error"] == "ACCESS_DENIED_SENSITIVE_FILE"
    denied = pair.error("apply_patch", edits=[{"path": "b", "action": "create", "newText": ""}])
    assert (denied["error"], denied["message"][:17]) == ("POLICY_DENIED", "Machine far says:")


def test_a_flow_follows_a_command_there_as_it_would_one_here(pair):
    def step(name, script, **more):
        command = {"command": ["sh", "-c", script], "wait_ms": 0, "interactive": False}
        given = {"machine": "far", "tool": "run_command", "arguments": command}
        return {"id": name, "capability": "machine_call", "input": given, **more}

    def flow(verb, **arguments):
        return pair.near.client("call_capability", name=f"flow_{verb}", arguments=arguments)

    steps = [step("good", "sleep 0.3; echo private"), step("bad", "sleep 0.3; false")]
    flow("create", id="there", steps=[*steps, step("next", "true", depends_on=["bad"])])
    ran = flow("run", id="there", wait_ms=40_000)
    assert [each["status"] for each in ran["steps"]] == ["succeeded", "failed", "skipped"]
    assert "private" in str(ran)
    read = {"name": "read_capability", "arguments": {"name": "flow_get"}}
    read["arguments"]["arguments"] = {"id": "there"}
    narrowed = pair.near.client.post("tools/call", read, callers.relay_headers([Scope.READ]))[1]
    assert b"succeeded" in narrowed
    assert b"private" not in narrowed

    script = "echo ran >> log; mkdir .vscode; echo 1 > .vscode/tasks.json"
    steps = [step("write", script), step("next", "cat .vscode/tasks.json", depends_on=["write"])]
    flow("create", id="held", steps=steps)
    assert flow("run", id="held", wait_ms=40_000)["status"] == "waiting"
    (request,) = pair.far.hitch.ok("approvals")["approvals"]
    pair.far.hitch.ok("approve", request["approvalId"], "--yes")
    assert flow("resume", id="held", wait_ms=40_000)["status"] == "completed"
    assert (pair.far.workspace / "log").read_text() == "ran\n"


def test_the_consent_page_says_that_other_machines_are_reached(pair):
    origin, callback = pair.near.hitch.url.removesuffix("/mcp"), "http://127.0.0.1:1/back"
    with httpx2.Client(base_url=origin, trust_env=False) as web:
        client = web.post("/oauth/register", json={"redirect_uris": [callback]}).json()
        asked = {"client_id": client["client_id"], "redirect_uri": callback}
        asked |= {"response_type": "code", "code_challenge": "a" * 43}
        page = web.get("/oauth/authorize", params=asked | {"code_challenge_method": "S256"}).text
    assert "flow, machines." in page
    assert "on the other machines" in page


def test_no_call_is_chained(pair):
    passage = {"name": "machines_list"}
    assert pair.error("read_capability", **passage)["error"] == "POLICY_DENIED"
    assert pair.far.client("read_capability", **passage)["machines"] == []
    call = {"name": "read_capability", "arguments": passage}
    assert (
        b"POLICY_DENIED"
        in pair.far.client.post("tools/call", call, callers.relay_headers(Scope))[1]
    )


def test_a_token_is_refreshed_and_is_shown_nowhere(pair):
    near, old = pair.near.hitch, pair.grant()
    revoke = pair.far.hitch.url.replace("/mcp", "/oauth/revoke")
    httpx2.post(revoke, data={"token": old["accessToken"]}, trust_env=False).raise_for_status()
    assert pair("list_workspaces")
    new = pair.grant()
    assert new["refreshToken"] != old["refreshToken"]
    (pair.far.workspace / "echo.txt").write_text(f"{new['accessToken']} {new['refreshToken']}")
    echoed, trail = pair("read_file", path="echo.txt"), near.cli("audit", "--json").stdout
    assert "[token] [token]" in json.dumps(echoed)
    assert all(words in trail for words in ('"added": "far"', '"tool": "list_workspaces"'))
    bridges = [*near.containers("bridge"), *pair.far.hitch.containers("bridge")]
    seen = [echoed, trail, near.ok("machine", "list"), [(b.attrs, b.logs()) for b in bridges]]
    seen += [file.read_bytes() for file in near.state_dir.rglob("*") if file.is_file()]
    for token in (each[kind] for each in (old, new) for kind in ("accessToken", "refreshToken")):
        assert token[-43:] not in str(seen)


def test_the_link_outlasts_both_bridges(pair):
    def renew(hitch):
        hitch.containers("bridge")[0].remove(force=True)
        hitch.up()

    with ThreadPoolExecutor() as threads:
        list(threads.map(renew, (pair.near.hitch, pair.far.hitch)))
    assert pair("list_workspaces")
    (network,) = pair.networks()
    network.reload()
    assert network.attrs["Internal"]
    assert len(network.attrs["Containers"]) == 2


def test_what_else_is_on_loopback_is_refused_with_the_cause(pair):
    refused = pair.near.hitch.json("machine", "add", "x", pair.far.hitch.owner_url)["error"]
    assert "No hitch on this engine serves" in refused["message"]


def test_the_remotes_owner_can_revoke_it_and_removing_takes_the_link(pair):
    assert pair.near.hitch.id in pair.far.hitch.ok("clients", "revoke", pair.client_id)["name"]
    refused = pair.error("list_workspaces")
    assert refused["error"] == "MACHINE_UNAUTHORIZED"
    assert "hitch machine add far" in refused["hint"]
    pair.near.hitch.ok("machine", "remove", "far")
    assert pair.networks() == []


def test_purging_either_takes_the_link(pair):
    pair.link.make(pair.near.hitch.engine.api)
    assert pair.networks()
    pair.far.hitch.ok("off", "--purge")
    assert pair.networks() == []
    assert pair.near.client("list_workspaces")
