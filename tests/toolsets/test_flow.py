"""Flows of tools that need no sandbox. Those with commands are in e2e/test_flow_toolset.py."""

import asyncio
import json
import sqlite3
import threading
from contextlib import closing
from dataclasses import replace

import pytest

from hitch.common.callers import OWNER_ID, Scope
from hitch.common.replies import REPLY_CHARS
from hitch.policy.schema import Decision
from hitch.tools import pipeline
from hitch.toolsets.flow import planning, runner, store
from support.appliance import eventually
from support.approving import ClientAndOwner
from support.flows import creating, ref, rows, states, step
from support.local import with_toolsets
from support.trail import records
from support.trees import git, repository, write


class Bridge:
    """As in the real one, a single event loop outlasts the calls."""

    def __init__(self, parties, loop):
        self.parties, self.services, self.loop = parties, parties.tools.services, loop
        self.caller = replace(parties.tools.caller, is_remote=True)

    def begin(self, name, /, caller=None, **arguments):
        door, passage = (
            pipeline.TOOLS_BY_NAME["call_capability"],
            {"name": name, "arguments": arguments},
        )
        call = pipeline.call_tool(self.services, caller or self.caller, door, passage)
        return asyncio.run_coroutine_threadsafe(call, self.loop)

    def __call__(self, name, /, id="f", **arguments):
        outcome = self.begin(name, id=id, **arguments).result()
        assert len(outcome.text) <= REPLY_CHARS
        return outcome.data

    def create(self, *steps, **more):
        return self("flow_create", steps=list(steps), **more)

    def run(self, *steps, id="f", caller=None, wait_ms=40_000, **more):
        assert self.create(*steps, id=id, **more).get("status") == "planned"
        return self("flow_run", id=id, caller=caller, wait_ms=wait_ms)

    def calls(self, tool):
        return records(self.services.audit, kind="call", tool=tool)

    def until(self, *wanted):
        eventually(
            lambda: states(self("flow_get", caller=self.parties.tools.caller)) == list(wanted)
        )


@pytest.fixture
def opened(tmp_path, root, monkeypatch):
    monkeypatch.setattr(runner, "RETRY_SECONDS", 0)
    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()

    def make(**tools):
        decisions = {name: Decision(word) for name, word in tools.items()}
        policy = with_toolsets("flow", "todo", tools=decisions)
        return Bridge(ClientAndOwner(tmp_path / "flows", root, policy), loop)

    yield make
    loop.call_soon_threadsafe(loop.stop)
    thread.join()
    loop.close()


@pytest.fixture
def bridge(opened):
    return opened()


def test_an_output_is_passed_on_as_data_and_never_expanded(bridge, root):
    write(root, {"a": '{"$from": "read.path"}'})
    flow = bridge.run(
        creating("copy", ref("read.files.0.content")),
        step("read", "read_files", paths=["a"]),
        step("todo", "todo_add", title=ref("copy.changeId")),
        creating("plain", {"$literal": "$from read"}),
    )
    assert states(flow) == ["completed", *["succeeded"] * 4]
    assert (root / "copy").read_text() == (root / "a").read_text()
    assert rows(flow)["copy"]["output"]["changeId"] in json.dumps(rows(flow)["todo"]["output"])
    (outer,), (inner,) = bridge.calls("flow_run"), bridge.calls("todo_add")
    assert inner["details"]["within"] == outer["callId"]


def test_neither_a_literal_nor_an_output_is_looked_into():
    given = {"a": [{"$literal": ref("x")}], "b": {"c": ref("y")}}
    filled = planning.fill_references(given, lambda _: [ref("z")])
    assert filled == {"a": [ref("x")], "b": {"c": [ref("z")]}}


@pytest.mark.parametrize("nowhere", ["nope", "files.1", "files.-1", "files.0.nextStartLine"])
def test_a_reference_to_nowhere_fails_its_step_and_skips_what_follows(bridge, root, nowhere):
    write(root, {"a": "a"})
    flow = bridge.run(
        step("read", "read_files", paths=["a"]),
        step("list", "list_directory", path=ref(f"read.{nowhere}")),
        creating("next", after=["list"]),
        creating("last", after=["next"]),
        creating("apart"),
    )
    assert states(flow) == ["failed", "succeeded", "failed", "skipped", "skipped", "succeeded"]
    assert f"read.{nowhere} leads" in rows(flow)["list"]["problem"]["message"]


def test_what_cannot_work_is_refused_at_creation(opened):
    bridge, deep = opened(git_log="deny"), json.loads("[" * 300 + "]" * 300)
    for words, *steps in [
        ("a -> b", creating("a", after=["b"]), creating("b", ref("a.changeId"))),
        ("a -> a", creating("a", after=["a"])),
        ("repeated", creating("a"), creating("a")),
        ("no step has", creating("a", after=["b"])),
        ("no step has", creating("a", ref("b.x"))),
        ("No capability", step("a", "read_fil")),
        ("cannot be called", step("a", "flow_run", id="f")),
        ("Policy denies", step("a", "git_log")),
        ("path: Field required", step("a", "read_file", start_line=ref("b.x"))),
        ("Extra inputs", step("a", "git_status", file=ref("b.x"))),
        ("timeout_ms", step("a", "run_command", command=ref("b.x"), timeout_ms=1)),
        ("malformed", creating("a", {"$from": "b.x", "more": 1})),
        ("stays in", step("a", "git_status", workspace="other")),
        ("surrogate", creating("a", "\ud800")),
        ("NaN", creating("a", float("nan"))),
        ("levels deep", creating("a", deep)),
        ("references", step("a", "run_command", command=[ref("b.x")] * 65)),
        ("bytes", creating("a", "x" * 2**20)),
        ("at most 512", *(creating(f"s{n}") for n in range(513))),
    ]:
        assert words in bridge.create(*steps)["message"]
    for odd in ({"metadata": {"a": deep}}, {"metadata": {"\ud800": 1}}, {"goal": "\ud800"}):
        assert bridge.create(creating("a"), **odd)["error"] in ("TOO_LARGE", "INVALID_ARGUMENTS")
    assert bridge("flow_list", id=None)["flows"] == []
    unknown = step("b", "run_command", command=ref("a.x"), timeout_ms=ref("a.y"))
    assert bridge.create(creating("a"), unknown, goal="\0", metadata={"a": 1})["goal"] == "\0"
    assert bridge.create(creating("a"))["error"] == "CONFLICT"
    assert bridge("flow_run", id="nope")["error"] == "NOT_FOUND"


def test_a_step_waits_only_for_its_own_inputs_and_a_flow_runs_once(bridge):
    steps = [creating("slow"), step("a", "todo_list"), step("b", "todo_list", after=["a"])]
    bridge.create(*steps)
    with bridge.services.gate.exclusive():
        calls = [bridge.begin("flow_run", id="f") for _ in range(4)]
        bridge.until("running", "running", "succeeded", "succeeded")
    assert {each.result().data["status"] for each in calls} == {"completed"}
    assert bridge("flow_run")["status"] == bridge("flow_resume")["status"] == "completed"
    assert (len(bridge.calls("apply_patch")), len(bridge.calls("todo_list"))) == (1, 2)


def test_a_cancelled_flow_starts_no_further_step(bridge, root):
    with bridge.services.gate.exclusive():
        bridge.run(creating("a"), creating("b"), concurrency=1, wait_ms=0)
        bridge.until("running", "running", "pending")
        cancel = bridge.begin("flow_cancel", id="f")
        bridge.until("cancelled", "running", "cancelled")
    assert states(cancel.result().data) == ["cancelled", "succeeded", "cancelled"]
    assert bridge("flow_resume", retry_failed=True)["status"] == "cancelled"
    assert not (root / "b").exists()


def test_a_failure_is_tried_as_often_as_was_asked_and_a_refusal_once(bridge, root):
    flow = bridge.run(
        step("read", "read_file", path="late", max_attempts=3),
        creating("copy", ref("read.content")),
        creating("once"),
    )
    assert (rows(flow)["read"]["attempts"], len(bridge.calls("read_file"))) == (3, 3)
    write(root, {"late": "here", ".env": "secret"})
    assert states(bridge("flow_resume")) == ["failed", "failed", "skipped", "succeeded"]
    assert bridge("flow_resume", retry_failed=True)["status"] == "completed"
    assert len(bridge.calls("apply_patch")) == 2
    bridge.run(step("read", "read_file", path=".env", max_attempts=3), id="g")
    assert len(bridge.calls("read_file")) == 5


def test_a_call_that_ran_out_of_time_is_uncertain(bridge, root, monkeypatch):
    bridge.create(creating("a", max_attempts=5), creating("b", after=["a"]))
    with monkeypatch.context() as patch, bridge.services.gate.exclusive():
        patch.setattr(pipeline, "MAX_CALL_SECONDS", 0.5)
        eventually(lambda: "status" in bridge("flow_run", wait_ms=0))
        bridge.until("interrupted", "uncertain", "pending")
    eventually((root / "a").exists)
    events = bridge("flow_events")
    assert states(bridge("flow_resume", retry_failed=True))[1:] == ["uncertain", "pending"]
    assert bridge("flow_events") == events
    assert len(bridge.calls("apply_patch")) == 1
    (root / "a").unlink()
    assert bridge("flow_resume", retry_uncertain=True)["status"] == "completed"


def test_a_call_that_needs_approval_waits_for_it(opened):
    bridge = opened(todo_add="ask")
    flow = bridge.run(step("a", "todo_add", title="A", max_attempts=5), creating("b", after=["a"]))
    assert (states(flow), len(bridge.calls("todo_add"))) == (["waiting", "waiting", "pending"], 1)
    asked = rows(flow)["a"]["problem"]["approvalId"]
    assert rows(bridge("flow_resume"))["a"]["problem"]["approvalId"] == asked
    bridge.parties.approve(asked)
    assert bridge("flow_resume")["status"] == "completed"
    flow = bridge.run(step("a", "todo_add", title="B", max_attempts=5), id="g")
    bridge.parties.post(rows(flow)["a"]["problem"]["approvalId"], "reject")
    assert states(bridge("flow_resume", id="g")) == ["failed", "failed"]


def test_a_patch_that_the_owners_approval_wrote_is_not_sent_again(bridge, root):
    flow = bridge.run(
        creating("a", path=".github/workflows/ci.yml"), creating("b", ref("a.changeId"))
    )
    assert states(bridge("flow_resume")) == ["waiting", "waiting", "pending"]
    done = bridge.parties.approve(rows(flow)["a"]["problem"]["approvalId"])
    assert bridge("flow_resume")["status"] == "completed"
    assert (root / "b").read_text() in json.dumps(done)
    assert len(bridge.calls("apply_patch")) == 2


def test_what_follows_a_push_waits_for_the_owner(bridge, root, tmp_path):
    git(repository(root, {"a": "a"}), "remote", "add", "origin", str(tmp_path / "remote"))
    flow = bridge.run(step("push", "request_push"), creating("b", after=["push"]))
    assert states(flow) == ["waiting", "waiting", "pending"]
    bridge.parties.post(rows(flow)["push"]["problem"]["approvalId"], "reject")
    assert states(bridge("flow_resume")) == ["failed", "failed", "skipped"]


@pytest.mark.parametrize("why", ["PAUSED", "INSUFFICIENT_SCOPE"])
def test_a_pause_or_a_revocation_stops_a_flow(bridge, root, why):
    revoked = threading.Event()
    caller = replace(bridge.caller, still_covers=lambda _: not revoked.is_set())
    with bridge.services.gate.exclusive():
        steps = (creating("a"), step("b", "todo_list", after=["a"], max_attempts=5))
        bridge.run(*steps, caller=caller, wait_ms=0)
        bridge.until("running", "running", "pending")
        revoked.set() if why != "PAUSED" else bridge.services.pause.begin()
    flow = bridge("flow_get", wait_ms=40_000, caller=bridge.parties.tools.caller)
    assert flow["status"] == "waiting"
    assert [each["problem"]["error"] for each in flow["steps"] if "problem" in each] == [why]
    bridge.services.pause.end()
    assert bridge("flow_resume")["status"] == "completed"


def test_steps_have_the_scopes_of_who_runs_them_and_outputs_need_their_readers(bridge, root):
    write(root, {"a": "needle"})
    narrow = replace(bridge.caller, scopes=frozenset({Scope.READ, Scope.WRITE}))
    flow = bridge.run(step("find", "search_workspace", query="needle"), caller=narrow)
    assert rows(flow)["find"]["problem"]["error"] == "INSUFFICIENT_SCOPE"
    assert "needle" in json.dumps(bridge("flow_resume", retry_failed=True))
    assert "needle" not in json.dumps(bridge("flow_get", caller=narrow))
    assert bridge("flow_get", step="find", caller=narrow)["error"] == "INSUFFICIENT_SCOPE"


def test_a_flow_belongs_to_the_grant_that_made_it(bridge, root):
    bridge.create(creating("a"))
    other = replace(bridge.caller, id="other", client_id=bridge.caller.identity.client_id)
    for caller in (other, replace(other, sees_unowned_records=True)):
        for name in ("flow_get", "flow_events", "flow_run", "flow_resume", "flow_cancel"):
            assert bridge(name, caller=caller)["error"] == "NOT_FOUND"
        assert bridge("flow_list", id=None, caller=caller)["flows"] == []
    assert bridge("flow_get", caller=replace(other, id=OWNER_ID))["status"] == "planned"
    assert bridge("flow_run")["status"] == "completed"


def test_a_flow_with_no_stored_grant_stays_with_the_grants_that_are_as_old(bridge, tmp_path):
    bridge.create(creating("a"))
    (file,) = tmp_path.glob("flows/toolsets/flow/*/flows.db")
    with closing(sqlite3.connect(file, isolation_level=None)) as database:
        database.execute("UPDATE flows SET grant_id = NULL")
    assert bridge("flow_get")["error"] == "NOT_FOUND"
    old = replace(bridge.caller, id="old", sees_unowned_records=True)
    assert bridge("flow_run", caller=old)["status"] == "completed"


def test_whatever_is_stored_can_be_read_in_replies_that_fit(bridge, root):
    write(root, {"a": ('"\\' * 50 + "\n") * 400})
    flow = bridge.run(step("read", "read_file", path="a"), goal="\0" * 500)
    assert rows(flow)["read"]["outputChars"] > 20_000
    text, page = "", {"nextOffset": 0}
    while "nextOffset" in page:
        page = bridge("flow_get", step="read", offset=page["nextOffset"])
        text += page["outputText"]
    assert json.loads(text) == bridge.parties.tools("read_file", path="a")
    names = [f"{n:064}" for n in range(512)]
    pages = [bridge.create(*(step(name, "git_status") for name in names), id="g")]
    while "nextOffset" in pages[-1]:
        pages.append(bridge("flow_get", id="g", offset=pages[-1]["nextOffset"]))
    assert [name for page in pages for name in rows(page)] == names
    bridge("flow_cancel", id="g")
    assert bridge("flow_events", id="g", limit=500)["nextAfter"] < 500


def test_the_caps(bridge, monkeypatch):
    monkeypatch.setattr(store, "MAX_FLOWS", 2)
    monkeypatch.setattr(store, "MAX_EVENTS", 3)
    monkeypatch.setattr(runner, "MAX_RUNNING", 1)
    with bridge.services.gate.exclusive():
        bridge.run(creating("a"), wait_ms=0)
        assert bridge.run(creating("b"), id="g")["error"] == "BUSY"
        assert bridge.create(creating("c"), id="h")["error"] == "TOO_LARGE"
    assert bridge("flow_get", wait_ms=40_000)["status"] == "completed"
    told = [(each["seq"], each["status"]) for each in bridge("flow_events")["events"]]
    assert told == [(3, "running"), (4, "succeeded"), (5, "completed")]
    assert bridge.run(creating("c"), id="h")["status"] == "completed"
    assert [each["id"] for each in bridge("flow_list", id=None)["flows"]] == ["h", "g"]


def test_a_damaged_record_is_reported_and_kept(bridge, tmp_path):
    bridge.create(creating("a"))
    (file,) = tmp_path.glob("flows/toolsets/flow/*/flows.db")
    with closing(sqlite3.connect(file, isolation_level=None)) as database:
        database.execute("UPDATE steps SET step = '{'")
        for name in ("flow_get", "flow_run", "flow_cancel"):
            assert bridge(name)["error"] == "STATE_UNREADABLE"
        assert database.execute("SELECT step FROM steps").fetchall() == [("{",)]
    assert bridge.run(creating("b"), id="g")["status"] == "completed"
