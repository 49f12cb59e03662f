"""Tools that policy marks `ask` or `deny`, and learning the outcome."""

import threading
from dataclasses import replace

import pytest

from hitch.tools.pipeline import list_tools
from support.approving import ClientAndOwner, create, deciding
from support.trees import write


@pytest.fixture
def asking(tmp_path, root):
    write(root, {"a": "first\n", "b": "second\n"})
    return ClientAndOwner(tmp_path / "state", root, deciding(read_file="ask", run_command="ask"))


def test_an_approval_lets_the_same_call_of_the_same_client_through_once(asking):
    tools = asking.tools
    error = tools.error("read_file", path="a")
    name = error["approvalId"]
    assert (error["error"], "repeat this very call" in error["hint"]) == ("APPROVAL_REQUIRED", True)
    assert tools.error("read_file", path="a")["approvalId"] == name
    assert asking.approve(name)["status"] == "approved"
    assert tools.error("read_file", path="b")["approvalId"] != name
    own, tools.caller = tools.caller, replace(tools.caller, id="another")
    assert tools.error("read_file", path="a")["approvalId"] != name
    assert tools.error("approval_status", approval_id=name)["error"] == "NOT_FOUND"
    tools.caller = own
    assert "first" in tools("read_file", path="a")["content"]
    assert tools.error("read_file", path="a")["approvalId"] != name


def test_the_owner_is_not_asked(asking):
    asking.tools.caller = replace(asking.tools.caller, id="owner")
    assert "first" in asking.tools("read_file", path="a")["content"]


def test_an_approved_command_cannot_be_aimed_at_another_job(asking):
    name = asking.tools.error("run_command", command=["true"], connect_to="job_1")["approvalId"]
    assert "connect_to: job_1" in asking.shown(name)["lines"]
    asking.approve(name)
    other = asking.tools.error("run_command", command=["true"], connect_to="job_2")
    assert other["error"] == "APPROVAL_REQUIRED"


def test_the_argv_is_shown_word_by_word(asking):
    command = ["sh", "-c", "true\ncwd: x\x1b", ""]
    name = asking.tools.error("run_command", command=command, stdin="in")["approvalId"]
    assert asking.shown(name)["lines"][:8] == [
        *("command[0]: sh", "command[1]: -c", "command[2]:", "  |true", "  |cwd: x⟨U+001B⟩"),
        *('command[3]: ""', "cwd: .", "stdin: in"),
    ]


@pytest.mark.parametrize(
    ("word", "code"), [("ask", "APPROVAL_REQUIRED"), ("deny", "POLICY_DENIED")]
)
def test_no_other_tool_runs_a_command_unasked(tmp_path, root, word, code):
    tools = ClientAndOwner(tmp_path / "state", root, deciding(run_command=word)).tools
    commit, job = {"message": "m", "paths": ["."]}, {"job_id": "job_1"}
    assert tools.error("git_commit", verify=["true"], **commit)["error"] == code
    assert tools.error("control_job", action="write", input="ls\n", **job)["error"] == code
    assert tools.error("git_commit", **commit)["error"] != code
    assert tools.error("control_job", action="stop", **job)["error"] == "NOT_FOUND"


def test_a_denied_tool_is_absent_and_refused(tmp_path, root):
    tools = ClientAndOwner(tmp_path / "state", root, deciding(apply_patch="deny")).tools
    names = {each.name for each in list_tools(tools.services, tools.caller)}
    assert names & {"apply_patch", "undo_change"} == {"undo_change"}
    for caller in (tools.caller, replace(tools.caller, id="owner")):
        tools.caller = caller
        assert tools.error("apply_patch", edits=[create("a")])["error"] == "POLICY_DENIED"


def test_a_call_above_the_tier_is_not_put_to_the_owner(asking, root):
    write(root, {".c2c.json": '{"chatgptMode": "write"}'})
    assert asking.tools.error("run_command", command=["true"])["error"] == "MODE_DISABLED"
    assert asking.waiting() == []


def test_the_model_can_wait_for_the_decision(parties):
    name = parties.held(create(".mcp.json"))
    assert parties.tools("approval_status", approval_id=name, wait_ms=1)["status"] == "waiting"
    threading.Timer(0.1, parties.post, [name, "reject"], {"reason": "No"}).start()
    told = parties.tools("approval_status", approval_id=name, wait_ms=40_000)
    assert (told["status"], told["note"]) == ("rejected", "No")
