"""The trail of a real instance, through the real command."""

import subprocess

import pytest

from hitch.audit.records import AuditKind
from hitch_cli.deploy import audit_spool
from hitch_cli.deploy.instance import Instance
from hitch_cli.deploy.stack import Stack
from support.appliance import CHECKOUT, eventually

HOSTILE = "<b>\x1b[2J\x9b\u202e\n"
REMOVE = """import sqlite3
trail = sqlite3.connect("/hitch/state/private/audit/trail.db")
trail.executescript("DELETE FROM records WHERE seq = 2")
"""


@pytest.fixture
def instance(served):
    return Instance(served.hitch.state_dir.resolve())


def recorded(instance, query):
    return Stack.of(instance).admin_client().call("GET", f"audit?{query}")["records"]


def test_a_jobs_later_changes_are_its_callers(served, instance):
    project = served.project()
    job_id = project.sh("read line; echo b > a.txt", wait_ms=0)["jobId"]
    served.client("control_job", job_id=job_id, action="close")
    (job,) = eventually(lambda: recorded(instance, "kind=job"))
    call, change, _ = recorded(instance, "tool=run_command&client=Test")
    assert call["callId"] == change["callId"] == job["callId"]
    assert call["details"]["jobId"] == job["details"]["jobId"] == job_id
    assert (change["kind"], change["changeId"]) == ("change", job["changeId"])


def test_following_shows_hostile_text_inert(served):
    hitch = served.hitch
    served.client.post("tools/call", {"name": "no_such_tool", "arguments": {}})
    command = [CHECKOUT / "scripts/hitch", "audit", "-f", "--kind", "call", "-n", "1"]
    with subprocess.Popen(command, env=hitch.environment, stdout=subprocess.PIPE, text=True) as run:
        try:
            assert "refused   Test  -  no_such_tool" in run.stdout.readline()
            served.client.error("read_file", path=HOSTILE)
            assert r"<b>\u001b[2J\x9b\u202e\n" in run.stdout.readline()
        finally:
            run.terminate()


def test_the_trail_outlasts_the_bridge_and_shows_tampering(served, instance, monkeypatch):
    hitch, export = served.hitch, served.hitch.folder / "trail.ndjson"
    head = hitch.ok("audit", "verify")["head"]
    hitch.containers("bridge")[0].kill()
    monkeypatch.setattr(audit_spool, "KEPT_EVENTS", 1)
    for run_id in ("lost", "kept"):
        audit_spool.record(instance, AuditKind.HANDOFF, details={"runId": run_id})

    stopped = hitch.cli("audit", "--ndjson")
    assert "Not on record" in stopped.stderr
    export.write_text(stopped.stdout)
    assert hitch.ok("audit", "verify", export, "--head", head)["first"] == 1

    hitch.up(policy="mode: readonly")
    assert [r["details"]["runId"] for r in recorded(instance, "kind=handoff")] == ["kept"]
    assert recorded(instance, "kind=loss")[0]["details"]["count"] == 1
    changed = recorded(instance, "kind=policy&limit=1")[0]["details"]["changed"]
    assert changed == {"mode": {"from": "write-exec", "to": "readonly"}}

    removal = hitch.containers("bridge")[0].exec_run(["/hitch/venv/bin/python", "-c", REMOVE])
    assert removal.exit_code == 0, removal.output
    assert hitch.json("audit", "verify")["error"]["message"] == "Record 2 was removed."
