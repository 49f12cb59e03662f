"""Two grants of one client, over OAuth and MCP. No sandbox runs: each job waits for its turn."""

import sqlite3
from contextlib import closing
from dataclasses import replace

import pytest
from fastapi import FastAPI
from fastapi.testclient import TestClient

from hitch.bridge.admin import approvals, clients, jobs
from hitch.bridge.admin.app import OWNER_CALLER
from hitch.bridge.connection import LastSeenStore
from hitch.bridge.oauth.addresses import BridgeAddresses
from hitch.bridge.oauth.authority import Authority
from hitch.bridge.oauth.owner_tokens import TokenRequest
from hitch.bridge.public import create_public_app
from hitch.common.callers import Scope
from hitch.common.database import Database
from hitch.common.errors import HitchError
from hitch.gate.approvals import store
from hitch.sandbox.jobs import store as job_store
from hitch.tools.framework.tool import Caller
from support.approving import create, deciding
from support.client import Connection, tokens
from support.local import Tools, with_toolsets
from support.oauth import serving
from support.trees import write

PROTECTED = [create(".vscode/tasks.json")]


class Bridge:
    def __init__(self, folder):
        roots = [write(folder / name, {"a.txt": name}) for name in ("shop", "payroll")]
        self.state = folder / "state"
        self.owner = queueing(Tools(self.state, *roots, policy=with_toolsets("todo", "flow")))
        self.owner.caller, self.services = OWNER_CALLER, self.owner.services
        self.authority = Authority(self.state, audit=self.services.audit)
        app = FastAPI()
        app.include_router(clients.client_routes(self.services, self.authority))
        app.include_router(approvals.approval_routes(self.services, self.authority))
        app.include_router(jobs.job_routes(self.services))
        self.admin, self.client_id = TestClient(app), None

    def application(self, url):
        self.url, self.addresses = f"{url}/mcp", BridgeAddresses(url)
        rest = (self.addresses, LastSeenStore(self.state))
        return create_public_app(self.services, self.authority, *rest)

    def connect(self):
        code = self.authority.new_pairing().pairing_code
        granted = tokens(self.url, code, client_id=self.client_id, name="ChatGPT")
        self.client_id = granted["client_id"]
        return Connection(self.url, granted["access_token"])

    def grants(self):
        return self.admin.get("/owner/clients").json()["grants"]

    def change(self, action, client, workspace):
        if isinstance(client, Connection):
            client = self.authority.verify(client.token, self.url).grant_id
        body = {"client": client, "workspace": workspace}
        return self.admin.post(f"/owner/clients/{action}", json=body).json()

    def waiting(self):
        return [
            each["approvalId"] for each in self.admin.get("/owner/approvals").json()["approvals"]
        ]


def queueing(tools):
    tools.services.commands._queue._running.update(map(str, range(8)))
    return tools


@pytest.fixture
def bridge(tmp_path):
    bridge = Bridge(tmp_path)
    with serving(bridge.application):
        yield bridge


def start(client, *argv, **more):
    return client("run_command", command=list(argv or ["pytest"]), wait_ms=0, **more)["jobId"]


def listed(client, **more):
    return [each["jobId"] for each in client("execution_summary", **more)["records"]]


def test_a_workspace_that_is_not_shared_is_as_if_it_did_not_exist(bridge):
    client, other = bridge.connect(), bridge.connect()
    withdrawn = bridge.change("deny", client, "payroll")["workspaceId"]
    root = bridge.services.workspaces.select("payroll").root.path
    assert "payroll" not in str(client("list_workspaces"))
    assert "shop" in client("read_file", path="a.txt")["content"]
    absent = client.error("read_file", path="a.txt", workspace="absent")
    for name in ("payroll", withdrawn, root):
        refusal = client.error("read_file", path="a.txt", workspace=name)
        assert refusal == absent | {"message": absent["message"].replace("absent", name)}
        assert client.error("read_capability", name="todo_list", workspace=name) == refusal
    assert "payroll" not in absent["hint"]
    assert "payroll" in other("read_file", path="a.txt", workspace="payroll")["content"]
    bridge.change("grant", client, "payroll")
    assert "payroll" in client("read_file", path="a.txt", workspace="payroll")["content"]


def test_the_catalogue_and_the_hint_follow_the_shared_workspaces(bridge):
    client = bridge.connect()
    assert "apply_patch" in str(client.rpc("tools/list"))
    for name in ("shop", "payroll"):
        bridge.change("deny", "chatgpt", name)
    assert "apply_patch" not in [each["name"] for each in client.rpc("tools/list")["tools"]]
    assert "hitch clients grant" in client.error("workspace_info")["hint"]


def test_a_job_is_its_grants_and_the_owners(bridge):
    first, second = (bridge.connect().at(workspace="shop") for _ in range(2))
    job_id, owners = start(first), start(bridge.owner, "make", workspace="shop")
    for client, foreign in ((second, job_id), (first, owners)):
        for tool, arguments in (
            ("read_job", {"job_id": foreign, "wait_ms": 0}),
            ("control_job", {"job_id": foreign, "action": "stop"}),
            ("control_job", {"job_id": foreign, "action": "write", "input": "x\n"}),
            ("execution_output", {"id": foreign}),
        ):
            assert client.error(tool, **arguments)["error"] == "NOT_FOUND"
    assert (listed(first), listed(second), second("execution_output")["items"]) == (
        [job_id],
        [],
        [],
    )
    assert (first("test_status")["available"], second("test_status")["available"]) == (True, False)
    assert start(first) == job_id != start(second)
    assert len(listed(bridge.owner, workspace="shop")) == 3
    assert first("control_job", job_id=job_id, action="stop")["stopped"]


def test_reports_are_shared_and_other_grants_jobs_do_not_crowd_out_a_list(bridge, tmp_path):
    first, second = (bridge.connect().at(workspace="shop") for _ in range(2))
    report = {"workspace": "shop", "agent": "codex", "taskId": "t", "iteration": 1}
    recorded, job_id = bridge.admin.post("/owner/records", json=report).json()["id"], start(first)
    for number in range(4):
        start(second, "echo", str(number))
    restarted = Tools(bridge.state, tmp_path / "shop")
    restarted.caller = Caller(bridge.grants()[0]["grantId"], frozenset(Scope))
    assert listed(restarted, limit=2) == [job_id, recorded]
    assert second("execution_output", id=recorded)["reportedBy"] == "codex"


def test_an_approval_is_its_grants(bridge):
    first, second = (bridge.connect().at(workspace="shop") for _ in range(2))
    one, two = (
        each.error("apply_patch", edits=PROTECTED)["approvalId"] for each in (first, second)
    )
    assert one != two
    assert first("approval_status", approval_id=one)["status"] == "waiting"
    assert second.error("approval_status", approval_id=one)["error"] == "NOT_FOUND"
    assert bridge.waiting() == [two, one]


@pytest.mark.parametrize("action", ["deny", "revoke"])
def test_losing_a_workspace_stops_that_grants_work_there(bridge, action):
    first, second = bridge.connect(), bridge.connect()
    places = [
        first.at(workspace="payroll"),
        first.at(workspace="shop"),
        second.at(workspace="payroll"),
    ]
    jobs = [bridge.services.jobs.named(start(each)) for each in places]
    asked = [each.error("apply_patch", edits=PROTECTED)["approvalId"] for each in places]
    grant_id, payroll = bridge.grants()[0]["grantId"], jobs[0].record.workspace
    assert bridge.authority.covers(grant_id, payroll)
    if action == "deny":
        bridge.change("deny", grant_id, "payroll")
    else:
        bridge.admin.post("/owner/clients/revoke", json={"clientId": grant_id})
    goes_on = [False, action == "deny", True]
    assert [job.is_running for job in jobs] == goes_on
    assert [each in bridge.waiting() for each in asked] == goes_on
    assert not bridge.authority.covers(grant_id, payroll)
    assert second("list_workspaces")["workspaces"]


def test_a_grant_that_its_client_gives_up_takes_its_jobs_along(bridge):
    granted = tokens(bridge.url, bridge.authority.new_pairing().pairing_code)
    job_id = start(Connection(bridge.url, granted["access_token"]), workspace="shop")
    bridge.authority.revoke(granted["access_token"])
    assert bridge.services.jobs.named(job_id).is_running
    bridge.authority.revoke(granted["refresh_token"])
    assert not bridge.services.jobs.named(job_id).is_running


def test_a_job_that_starts_just_after_the_withdrawal_is_stopped(tools):
    tools.caller = replace(tools.caller, still_covers=lambda _: False)
    assert queueing(tools)("run_command", command=["true"], wait_ms=0)["stopped"]


def test_a_client_id_revokes_all_its_grants_but_does_not_share_with_them_all(bridge):
    clients = [bridge.connect(), bridge.connect()]
    assert len(bridge.change("deny", bridge.client_id, "payroll")["grants"]) == 2
    with pytest.raises(HitchError, match="has 2 grants"):
        bridge.change("grant", bridge.client_id, "payroll")
    bridge.admin.post("/owner/clients/revoke", json={"clientId": bridge.client_id})
    assert [each.post("tools/list", {})[0] for each in clients] == [401, 401]


def test_a_minted_token_cannot_be_denied_a_workspace(bridge):
    minted = bridge.authority.mint(TokenRequest(), bridge.addresses)
    with pytest.raises(HitchError, match="covers every workspace"):
        bridge.change("deny", minted.grant_id, "payroll")
    assert len(Connection(bridge.url, minted.access_token)("list_workspaces")["workspaces"]) == 2


def downgrade(source, target, formats, table, columns):
    """Copies a table's rows into a file of format 1."""
    Database(target, formats[:1]).close()
    with closing(sqlite3.connect(target)) as old, old:
        old.execute("ATTACH ? AS new", [str(source)])
        old.execute(f"INSERT INTO {table} SELECT {columns} FROM new.{table}")


def test_records_of_format_1_stay_with_the_grants_that_are_as_old(tmp_path, root):
    policy = deciding(git_status="ask")
    before = queueing(Tools(tmp_path / "before", root, policy=policy))
    job_id, approval_id = start(before), before.error("git_status")["approvalId"]
    state = tmp_path / "state"
    state.mkdir()
    without_grant = "CAST(json_remove(CAST(execution AS TEXT), '$.grantId') AS BLOB)"
    columns = f"number, id, workspace, is_test, call, output_size, {without_grant}, output, sources"
    downgrade(
        tmp_path / "before/executions.db",
        state / "executions.db",
        job_store._FORMATS,
        "executions",
        columns,
    )
    columns = (
        "approval_id, kind, status, client_id, tool, workspace_id, summary, digest, created_at,"
        " expires_at, change_id, note"
    )
    downgrade(
        tmp_path / "before/approvals.db",
        state / "approvals.db",
        store._FORMATS,
        "approvals",
        columns,
    )
    after = Tools(state, root, policy=policy)
    after.caller = old = Caller(
        "grant_old", frozenset(Scope), client_id="test", sees_unowned_records=True
    )
    assert listed(after) == [job_id]
    assert after.error("git_status")["approvalId"] == approval_id
    after.caller = replace(old, client_id="another")
    assert after.error("approval_status", approval_id=approval_id)["error"] == "NOT_FOUND"
    after.caller = replace(old, sees_unowned_records=False)
    assert listed(after) == []
    assert after.error("approval_status", approval_id=approval_id)["error"] == "NOT_FOUND"
