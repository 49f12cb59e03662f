"""One hitch calls another, both in this process. A fake server gives the faulty answers."""

import asyncio
import json
import sqlite3
from contextlib import closing
from dataclasses import replace

import pytest
from starlette.responses import JSONResponse, RedirectResponse, Response

from hitch.common import callers
from hitch.common.callers import Scope
from hitch.common.errors import Code
from hitch.tools.framework.tool import Call
from hitch.tools.pipeline import call_nested
from hitch.toolsets.machines import client, connections, routes, store
from hitch_cli.admin.machines import read_ca_file
from support.appliance import eventually
from support.client import Connection
from support.machines import PNG, Local, Remote
from support.oauth import serving
from support.publisher import Publisher
from support.trail import records, unwritable

TOKEN = "c2c_at_" + "x" * 43


@pytest.fixture(scope="module")
def listening(tmp_path_factory):
    remote = Remote(tmp_path_factory.mktemp("remote"))
    with serving(remote.application):
        yield remote


@pytest.fixture
def remote(listening):
    listening.stand_in, listening.drops_mark = None, False
    listening.authority.revoke_all()
    listening.paths.clear()
    return listening


@pytest.fixture
def alone(tmp_path, remote):
    return Local(tmp_path, remote)


@pytest.fixture
def local(alone, remote):
    alone.add()
    remote.paths.clear()
    return alone


def test_the_four_capabilities_need_no_workspace(local):
    (listed,) = local.tools("machines_list")["machines"]
    assert (listed["name"], set(listed["scopes"])) == ("far", set(Scope) - {Scope.DISPATCH})
    probe, offered = (local.tools(n, machine="far") for n in ("machine_probe", "machine_tools"))
    assert (probe["ok"], probe["toolCount"]) == (True, len(offered["tools"]))
    assert all(each["inputSchema"] for each in offered["tools"])
    assert len(local.tools("machine_tools", machine="far", tool="read_file")["tools"]) == 1
    assert local.tools.error("machine_tools", machine="far", tool="run")["error"] == "NOT_FOUND"
    assert "far away" in local.outcome("read_file", path="a.txt").text
    assert [image.data for image in local.outcome("read_file", path="dot.png").images] == [PNG]
    call = records(local.tools.services.audit, tool="machine_call")[0]["details"]["arguments"]
    assert (call["machine"], call["tool"]) == ("far", "read_file")
    assert len(local.tools("capability_registry", group="machines")["capabilities"]) == 4


def test_a_readonly_hitch_can_look_but_not_call(tmp_path, remote):
    local = Local(tmp_path, remote, "readonly")
    local.add()
    assert local.tools("machine_probe", machine="far")["ok"]
    refused = local.tools.error("machine_call", machine="far", tool="git_log", workspace="one")
    assert refused["error"] == "MODE_DISABLED"


def test_the_model_gives_a_name_and_never_an_address(local, remote):
    for name in (remote.url, "far\0", "", "\ud800"):
        refused = local.tools.error("machine_probe", machine=name)
        assert refused["error"] in ("NOT_FOUND", "INVALID_ARGUMENTS")
    assert local.outcome("read_file\r\nX: y").data["error"] == "INVALID_ARGUMENTS"
    assert local.outcome("read_file", path="\ud800").data["error"] == "INVALID_ARGUMENTS"
    assert remote.paths == []


def test_an_error_is_marked_as_the_remotes(local, remote):
    missing = local.outcome("read_file", path="gone").data
    assert missing["error"] == "FILE_NOT_FOUND"
    assert missing["message"].startswith("Machine far says: ")
    assert local.outcome("nonsense").data["message"] == "Machine far says: Unknown tool: nonsense"
    remote.gives({"error": "APPROVAL_REQUIRED", "approvalId": "ap_1"}, isError=True)
    waiting = local.outcome().data
    assert "approvalId" not in waiting
    assert "ap_1" in waiting["hint"]
    remote.gives({"error": "NEW", "message": "\0" * 50_000, "hint": "\0" * 50_000}, isError=True)
    assert local.outcome().data["error"] == "MACHINE_FAILED"


def test_a_narrow_caller_gains_nothing(local, remote):
    edits = {"edits": [{"path": "new.txt", "action": "create", "newText": "x"}]}
    local.holds(Scope.READ)
    assert local.outcome("apply_patch", **edits).data["error"] == "INSUFFICIENT_SCOPE"
    assert remote.paths == []
    assert not local.outcome("read_file", path="a.txt").is_error
    assert "apply_patch" not in json.dumps(local.tools("machine_tools", machine="far"))
    # Only the remote knows its capabilities, so it limits every call to the relayed scopes.
    marked = Connection(remote.url, local.grant.access_token)
    call = {"name": "apply_patch", "arguments": edits}
    assert (
        b"INSUFFICIENT_SCOPE"
        in marked.post("tools/call", call, callers.relay_headers([Scope.READ]))[1]
    )
    local.holds(Scope.READ, Scope.WRITE)
    assert not local.outcome("apply_patch", **edits).is_error
    assert (remote.root / "new.txt").exists()


def test_neither_a_wide_caller_nor_the_mark_widens_the_grant(alone):
    alone.add(scope=["workspace.read"])
    assert not alone.outcome("read_file", path="a.txt").is_error
    assert alone.outcome("search_workspace", query="far").data["error"] == "INSUFFICIENT_SCOPE"


def test_no_call_is_chained(local, remote):
    for tool, arguments in (("machine_call", {}), ("read_capability", {"name": "machines_list"})):
        assert local.outcome(tool, **arguments).data["error"] == "POLICY_DENIED"
    assert remote.paths == []
    direct, passage = Connection(remote.url, remote.token()), {"name": "machines_list"}
    assert direct("read_capability", **passage)["machines"] == []
    call = {"name": "read_capability", "arguments": passage}
    assert b"POLICY_DENIED" in direct.post("tools/call", call, callers.relay_headers(Scope))[1]


@pytest.mark.parametrize(("is_relayed", "error"), [(True, "POLICY_DENIED"), (False, None)])
def test_nor_from_a_flow_or_a_session(local, is_relayed, error):
    call = Call(local.tools.services, replace(local.tools.caller, is_relayed=is_relayed), "one")
    step = call_nested(call, "machine_call", {"machine": "far", "tool": "list_workspaces"})
    assert asyncio.run(step).data.get("error") == error


def test_calls_at_once_share_one_refresh(local, remote):
    async def many():
        return await asyncio.gather(*(local.read() for _ in range(connections.MAX_AT_ONCE)))

    before = local.grant
    local.expire()
    assert not any(each.is_error for each in asyncio.run(many()))
    assert remote.paths.count("/oauth/token") == 1
    assert local.grant.refresh_token != before.refresh_token


def test_a_rotation_is_stored_though_its_call_gave_up(local, remote):
    async def held(_):
        await asyncio.to_thread(eventually, lambda: ended)

    async def impatient():
        ended.append(await local.read(timeout_ms=50))
        await asyncio.to_thread(eventually, lambda: local.grant.refresh_token != before, 10)

    before, ended, remote.stand_in = local.grant.refresh_token, [], held
    local.expire()
    asyncio.run(impatient())
    assert "did not answer within 0.05 s" in ended[0].text
    assert not local.outcome().is_error


def test_too_many_at_once_are_refused(local, monkeypatch):
    monkeypatch.setattr(connections, "MAX_AT_ONCE", 0)
    assert local.outcome().data["error"] == "BUSY"


def test_an_echoed_token_is_masked(local, remote):
    token, refresh = local.grant.access_token, local.grant.refresh_token
    for is_error in (False, True):
        data = {"message": f"a {token} b", "hint": refresh, token: 1}
        body = json.dumps(
            {"result": {"structuredContent": data, "content": [], "isError": is_error}}
        )
        remote.answers(Response(body.replace("c2c", "\\u00632c")))
        text = local.outcome().text
        assert "a [token] b" in text
        assert "c2c_" not in text


def test_a_redirect_is_not_followed(local, remote):
    remote.answers(RedirectResponse("/health"))
    assert "not followed" in local.outcome().data["message"]
    assert remote.paths == ["/mcp"]
    assert "not followed" in local.tools("machine_probe", machine="far")["problem"]


def test_an_answer_is_bounded_and_checked(local, remote, monkeypatch):
    for size in range(23_700, 24_000, 60):
        remote.gives({"text": "x" * size})
        assert not local.outcome("t" * 64).is_error
    assert "left out" in local.outcome().data["note"]
    offers = [{"name": f"t{n:063}", "inputSchema": {"d": "x" * 999}} for n in range(256)]
    remote.answers(JSONResponse({"result": {"tools": offers}}))
    assert len(local.tools("machine_tools", machine="far")["tools"]) == 256
    for body in ("<html>", "[" * 9999, "{}", '{"result": {"structuredContent": NaN}}', b"\xff"):
        remote.answers(Response(body))
        assert local.outcome().data["error"] == "MACHINE_FAILED"
    remote.gives({}, content=[{"type": "image", "mimeType": "text/html", "data": ""}])
    assert local.outcome().data["error"] == "MACHINE_FAILED"
    monkeypatch.setattr(client, "MAX_REPLY_BYTES", 50)
    assert local.outcome().data["error"] == "TOO_LARGE"


def test_plain_http_is_only_for_private_addresses(local, remote, monkeypatch):
    assert all(map(store.is_private, ("127.0.0.1", "::1", "192.168.1.2", "100.64.0.1")))
    assert not any(map(store.is_private, ("192.0.2.1", "2001:db8::1", "fe80::1")))
    monkeypatch.setattr(store, "PRIVATE_NETWORKS", ())
    assert local.outcome().data["error"] == local.refused().code == Code.INVALID_URL
    assert remote.paths == []


def test_a_private_authority_has_to_be_named(alone, tmp_path):
    with Publisher(tmp_path).running() as server:
        server.pages["/health"] = (200, {}, [b'{"service": "hitch-bridge", "version": "1"}'])
        url, both = f"https://{server.host}", tmp_path / "both.pem"
        assert "certificate is not trusted" in alone.refused(url=url).message
        assert server.asked == []
        text = server.certificate.read_text() + (tmp_path / "publisher.key").read_text()
        both.write_text(text, "utf-8-sig", newline="\r\n")
        assert read_ca_file(both) == server.certificate.read_text()
        # It publishes pages, and takes no POST.
        assert "answered 501" in alone.refused(url=url, authority=read_ca_file(both)).message
        assert server.asked == ["/health"]


def test_bad_input_is_refused_before_anything_is_sent(alone, remote):
    url = remote.url
    for changes in (
        *({"name": name} for name in ("", "Far", "a b", "far\n", TOKEN)),
        *({"url": each} for each in (TOKEN, f"{url}/x", url.replace("//", f"//a:{TOKEN}@"))),
        *({"secret": each} for each in ("", f"{TOKEN}\nX: y")),
        {"scope": ["everything"]},
        {"scope": ["exec.run"], "secret": TOKEN},
        {"authority": "x"},
        {"authority": "x", "url": url.replace("http", "https")},
    ):
        error = alone.refused(**changes)
        assert error.code == Code.INVALID_ARGUMENTS
        assert TOKEN not in error.message + error.hint
    assert remote.paths == []


def test_nothing_is_kept_of_a_connection_that_does_not_work(alone, remote):
    assert alone.refused(secret="AAAA-AAAA").message == "That is not its pairing code."
    assert alone.refused(secret=TOKEN).code == Code.MACHINE_UNAUTHORIZED
    with unwritable(alone.state):
        assert alone.refused().code == Code.WRITE_FAILED
    remote.drops_mark = True
    assert "cannot tell that a call is relayed" in alone.refused().message
    assert remote.grants == 0


def test_pairing_anew_and_removing_end_the_grant(local, remote, monkeypatch):
    monkeypatch.setattr(routes, "MAX_MACHINES", 1)
    assert local.refused(name="more").code == Code.TOO_LARGE
    assert local.refused(url=remote.url.replace("127.0.0.1", "localhost")).code == Code.CONFLICT
    local.add()
    assert remote.grants == 1
    assert local.owner("remove", name="far")["revoked"]
    assert (remote.grants, local.store.all()) == (0, [])
    kept = [each["details"] for each in records(local.tools.services.audit, kind="machine")]
    assert sorted(each.get("added", "gone") for each in kept) == ["far", "far", "gone"]


def test_a_minted_token_works_until_it_ends(alone, remote):
    token = remote.token()
    for _ in range(2):
        alone.add(secret=token)
    assert not alone.outcome().is_error
    remote.authority.revoke(token)
    assert alone.outcome().data["error"] == "MACHINE_UNAUTHORIZED"
    remote.answers(Response(status_code=502))
    assert alone.owner("remove", name="far") == {"removed": "far", "revoked": False}


def test_a_damaged_record_is_reported_and_can_be_removed(local):
    with closing(sqlite3.connect(local.state / "toolsets/machines/instance/machines.db")) as file:
        file.executescript("UPDATE machines SET machine = substr(machine, 2)")
    assert local.outcome().data["error"] == "STATE_UNREADABLE"
    assert local.store.names() == ["far"]
    local.owner("remove", name="far")
    assert local.tools("machines_list")["machines"] == []
