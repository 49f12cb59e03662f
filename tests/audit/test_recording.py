"""What calls, writes, rules and the host leave in the trail, and what they do not."""

import json
from hashlib import sha256

import pytest

from hitch.audit import log
from hitch.audit.chain import verify_chain
from hitch.audit.log import AuditLog, Credential
from hitch.audit.records import MAX_DETAILS_BYTES, AuditKind
from hitch.common.credentials import new_secret
from hitch.gate.writer import WorkspaceWriter
from support.appliance import eventually
from support.trail import records, unwritable
from support.trees import SECRET, git, repository, write

CREATE = [{"path": "new.txt", "action": "create", "newText": SECRET}]


@pytest.fixture
def trail(tools):
    return tools.services.audit


def test_a_patch_is_on_record_without_its_text(tools, trail):
    change_id = tools("apply_patch", edits=CREATE)["changeId"]
    tools("read_file", path="new.txt")
    tools("undo_change", change_id=change_id)
    change, call, _, undo, _ = every = records(trail)
    assert SECRET not in json.dumps(every)
    digest = sha256(SECRET.encode()).hexdigest()
    assert call["details"]["arguments"]["edits"] == [
        CREATE[0] | {"newText": {"bytes": len(SECRET), "sha256": digest}}
    ]
    assert change["details"]["paths"] == [{"path": "new.txt", "before": "missing", "after": digest}]
    for record in (change, call):
        assert (record["clientId"], record["workspaceId"]) == ("test", tools.workspace.id)
        assert (record["changeId"], record["callId"]) == (change_id, call["callId"])
    assert (call["decision"], call["durationMs"] >= 0) == ("allowed", True)
    assert (undo["kind"], undo["details"]["undoes"]) == ("undo", change_id)


def test_refusals_are_told_from_failures(tools, trail, root):
    write(root, {".env": SECRET, "a": "a"})
    tools.error("read_file", path=".env")
    tools.error("read_file", path="missing")
    tools.error("read_file", path="a", novel=SECRET)
    tools("read_files", paths=["a", ".env"])
    *calls, several = records(trail)
    assert [each["decision"] for each in calls] == ["refused", "failed", "failed"]
    assert (
        calls[0]["error"]
        == several["details"]["unread"][0]["error"]
        == "ACCESS_DENIED_SENSITIVE_FILE"
    )
    assert SECRET not in json.dumps(calls)


def test_the_audit_record_is_stored_before_the_write(tools, trail, tmp_path, monkeypatch):
    seen = []

    def carry_out(*_):
        seen.extend(records(AuditLog(tmp_path / "state")))
        monkeypatch.undo()
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(log, "BATCH_SECONDS", 5)
    monkeypatch.setattr(WorkspaceWriter, "write", carry_out)
    tools.error("apply_patch", edits=CREATE)
    assert [each["kind"] for each in seen] == ["change"]
    assert [each["decision"] for each in records(trail, kind="change")] == ["allowed", "failed"]


def test_no_write_happens_while_the_trail_cannot_be_written(tools, trail, root, tmp_path):
    repository(root, {"a": "1\n"})
    git(root, "config", "user.name", "Owner")
    git(root, "config", "user.email", "owner@example.com")
    edit = {"path": "a", "action": "update", "oldText": "1", "newText": "2"}
    writes = {
        "apply_patch": {"edits": CREATE},
        "git_commit": {"message": "Two", "paths": ["a"]},
        "undo_change": {"change_id": tools("apply_patch", edits=[edit])["changeId"]},
    }
    with unwritable(tmp_path / "state"):
        for name, arguments in writes.items():
            assert "audit log" in tools.error(name, **arguments)["message"]
        assert tools("read_file", path="a")["content"].strip() == "2"
    assert git(root, "status", "-s") == " M a\n"
    for name, arguments in writes.items():
        tools(name, **arguments)
    assert len(records(trail, kind="call", decision="failed")) == 3
    (commit,) = records(trail, kind="commit")
    assert commit["details"]["commit"] == git(root, "rev-parse", "HEAD").strip()
    verify_chain(records(trail))


def test_what_could_not_be_kept_is_counted(trail, tmp_path, monkeypatch):
    monkeypatch.setattr(log, "MAX_UNWRITTEN", 2)
    with unwritable(tmp_path / "state"):
        for _ in range(5):
            trail.record(AuditKind.START)
        trail.flush()
    assert [r["details"] for r in records(trail)] == [{}, {}, {"count": 3}]


def test_a_read_reaches_the_disk_unasked(tools, trail):
    tools("list_directory")
    eventually(lambda: trail.last_seq == 1)


def test_every_field_is_bounded_and_holds_no_token(tools, trail):
    token, deep = new_secret(new_secret("c2c_rt_") + "."), []
    for _ in range(200):
        deep = [deep]
    command = ["curl", f"Bearer {token}", "x" * 990 + token, *["\u202e" * 5000] * 300]
    tools.error("read_file", command=command, deep=deep, odd=[float("nan"), 10**30, "\udcff"])
    trail.record(AuditKind.CALL, tool="\udcff" * 5000, details={"command": ["x" * 990 + token]})
    first, second = every = records(trail)
    assert first["details"]["arguments"]["command"][1]["start"] == "Bearer [token]"
    assert "c2c_" not in json.dumps(every, allow_nan=False)
    assert max(len(json.dumps(each)) for each in every) < MAX_DETAILS_BYTES + 2000
    assert second["details"]["command"][0]["bytes"] == 990 + len(token)
    verify_chain(every)


def test_a_change_of_a_workspaces_rules_is_recorded_once(tools, trail, root, tmp_path):
    for files in ({".c2cignore": "a\nb\n"}, {".c2cignore": "b\nc\n"}, {".c2c.json": "{"}, {}):
        write(root, files)
        tools.outcome("list_directory")
        trail.flush()
    _, edited, broken = (each["details"] for each in records(trail, kind="policy"))
    assert edited["changed"] == {"patterns": {"added": ["c"], "removed": ["a"]}}
    assert broken["subject"] == ".c2c.json"
    restarted = AuditLog(tmp_path / "state")
    restarted.record_rules(".c2cignore", {"patterns": ["b", "c"]}, tools.workspace)
    assert len(records(restarted, kind="policy")) == 3


def test_a_flood_of_strangers_is_a_count(trail, monkeypatch):
    for _ in range(1000):
        trail.auth_failures.record(Credential.ACCESS_TOKEN)
    assert len(records(trail)) == 1
    trail.auth_failures.flush()
    assert [each["details"]["count"] for each in records(trail)] == [1, 999]

    monkeypatch.setattr(log, "WINDOW_SECONDS", 0.05)
    for _ in range(3):
        trail.auth_failures.record(Credential.PAIRING_CODE)
    eventually(lambda: sum(r["details"]["count"] for r in records(trail, kind="pairing")) == 3)
