"""A capability gets every check that a direct call gets."""

import asyncio
import json
import subprocess
import sys
from dataclasses import replace

import pytest

from hitch.common.callers import Scope
from hitch.common.replies import REPLY_CHARS
from hitch.common.values import Value
from hitch.gate.approvals.proposals import ApprovalStatus
from hitch.policy.schema import Decision, Tier
from hitch.tools.capabilities import GATEWAY_TOOLSETS, load_capabilities, load_toolset
from hitch.tools.framework.tool import Arguments, Call, tool
from hitch.tools.framework.tool_io import input_schema
from hitch.tools.pipeline import TOOLS_BY_NAME, call_nested, call_tool, list_tools
from support.local import Tools, with_toolsets
from support.trail import records
from support.trees import write

GATEWAY = {"capability_registry", "read_capability", "call_capability"}


@pytest.fixture
def opened(tmp_path, root):
    def make(*names, scopes=tuple(Scope), roots=(), **keys):
        policy = with_toolsets(*names, **keys)
        return Tools(tmp_path / "opened", root, *roots, policy=policy, scopes=scopes)

    return make


def catalogue(tools):
    return {each.name for each in list_tools(tools.services, tools.caller)}


def listed(tools, **arguments):
    return {each["name"] for each in tools("capability_registry", **arguments)["capabilities"]}


def test_all_the_toolsets_add_three_tools(tools, opened):
    assert catalogue(opened(*GATEWAY_TOOLSETS)) - catalogue(tools) == GATEWAY
    assert catalogue(opened("handoff")).isdisjoint(GATEWAY)
    assert tools.error("todo_list")["error"] == "NOT_AVAILABLE"
    assert tools.error("capability_registry")["error"] == "NOT_AVAILABLE"


def test_a_bridge_imports_no_toolset_unasked():
    script = "import sys, hitch.bridge.wiring; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "hitch.tools.catalogue" in loaded
    toolsets = {name.split(".")[2] for name in loaded if name.startswith("hitch.toolsets.")}
    # Their tools are in the catalogue itself, and say so when they are off.
    assert toolsets == {"dispatch", "handoff"}


def test_a_group_that_is_off_is_out_of_reach(opened):
    tools = opened("think")
    assert "hitch up --toolset" in tools.error("todo_list")["hint"]
    assert tools.error("capability_registry", group="todo")["error"] == "NOT_AVAILABLE"
    assert tools.error("capability_registry", group="nope")["error"] == "NOT_FOUND"
    assert "call_capability" not in catalogue(tools)


@pytest.mark.parametrize("name", GATEWAY_TOOLSETS)
def test_the_registry_gives_a_whole_group_in_one_reply(opened, name):
    outcome = opened(name).outcome("capability_registry", group=name)
    assert len(outcome.text) < REPLY_CHARS
    assert outcome.data["groups"][name]
    for each, own in zip(
        outcome.data["capabilities"], load_toolset(name).capabilities, strict=True
    ):
        assert (each["name"], each["inputSchema"]) == (own.name, input_schema(own.arguments))
        assert each["description"]
        assert "#/$defs" not in json.dumps(each["inputSchema"])


def test_no_two_tools_share_a_name():
    names = [*TOOLS_BY_NAME, *(each.name for each in load_capabilities(GATEWAY_TOOLSETS))]
    assert len(names) == len(set(names))


def test_every_capability_needs_its_scope_and_its_gateway(opened):
    none, every = opened(*GATEWAY_TOOLSETS, scopes=()), opened(*GATEWAY_TOOLSETS)
    for each in load_capabilities(GATEWAY_TOOLSETS):
        assert none.error(each.name)["error"] == "INSUFFICIENT_SCOPE"
        assert each.tier is not Tier.READONLY or each.scope not in (Scope.WRITE, Scope.RUN)
        if each.tier is not Tier.READONLY:
            assert every.error("read_capability", name=each.name)["hint"] == "Use call_capability."


def test_the_tier_holds_behind_the_gateway(root, opened):
    tools = opened("todo")
    assert tools("todo_add", title="One")
    write(root, {".c2c.json": '{"chatgptMode": "readonly"}'})
    assert tools.error("todo_add", title="Two")["error"] == "MODE_DISABLED"
    assert (listed(tools), tools("todo_list")["total"]) == ({"todo_list"}, 1)
    assert "call_capability" not in catalogue(tools)


@pytest.mark.parametrize("marked", ["todo_add", "call_capability"])
def test_policy_holds_for_the_capability_and_for_its_gateway(opened, marked):
    denied = opened("todo", tools={marked: Decision.DENY})
    assert denied.error("todo_add", title="One")["error"] == "POLICY_DENIED"
    assert "todo_add" not in listed(denied)
    asking = opened("todo", tools={marked: Decision.ASK})
    approval = asking.error("todo_add", title="One")["approvalId"]
    assert asking("todo_list")["total"] == 0
    asking.services.approvals.move(approval, [ApprovalStatus.WAITING], ApprovalStatus.APPROVED)
    assert asking.error("todo_add", title="Two")["error"] == "APPROVAL_REQUIRED"
    assert asking("todo_add", title="One")
    assert asking.error("todo_add", title="One")["error"] == "APPROVAL_REQUIRED"


def test_a_call_is_on_record_once_under_its_own_name(opened):
    tools = opened("todo")
    tools("todo_add", title="Private words")
    assert "todo_add?" in tools.error("call_capability", name="todo_ad")["hint"]
    assert tools.error("call_capability", name="read_file")["hint"] == "Call it directly."
    assert tools.error("call_capability", arguments="{}")["error"] == "INVALID_ARGUMENTS"
    kept = records(tools.services.audit, kind="call")
    assert sorted((each["tool"], each["decision"]) for each in kept) == [
        *[("call_capability", "refused")] * 3,
        ("todo_add", "allowed"),
    ]
    assert "Private words" not in json.dumps(kept)


def test_a_results_own_error_is_not_taken_for_a_code(tools):
    class Ran(Value):
        error: str

    @tool("Cell", Scope.READ)
    def cell(call: Call, arguments: Arguments):
        return Ran(error="Private words")

    assert not asyncio.run(call_tool(tools.services, tools.caller, cell, {})).is_error
    (kept,) = records(tools.services.audit, kind="call")
    assert (kept["decision"], "Private" in str(kept)) == ("allowed", False)


def test_a_hint_spells_out_what_a_list_holds(opened):
    hint = opened("flow").error("flow_create", steps=[{"id": "a", "tool": "x"}])["hint"]
    assert "steps[{id, capability, input," in hint


def test_the_workspace_may_stand_outside_or_inside(tmp_path, root, opened):
    tools = opened("todo", roots=[write(tmp_path / "other", {"a": "a"})])
    tools("call_capability", name="todo_add", workspace="other", arguments={"title": "One"})
    assert [tools("todo_list", workspace=w)["total"] for w in ("other", root.name)] == [1, 0]
    both = {"name": "todo_list", "workspace": "other", "arguments": {"workspace": root.name}}
    assert tools.error("read_capability", **both)["error"] == "INVALID_ARGUMENTS"


def test_a_nested_call_keeps_to_its_workspace_and_its_client(tmp_path, root, opened):
    tools = opened(*GATEWAY_TOOLSETS, roots=[write(tmp_path / "other", {"a": "a"})])

    def error(name, caller=tools.caller, **arguments):
        call = Call(tools.services, caller, root.name)
        return asyncio.run(call_nested(call, name, arguments)).data.get("error")

    assert error("todo_list") is error("list_directory", workspace=root.name) is None
    assert error("list_directory", workspace="other") == "INVALID_ARGUMENTS"
    assert (
        error("todo_list", replace(tools.caller, still_covers=lambda _: False))
        == "INSUFFICIENT_SCOPE"
    )
    assert error("call_capability") == "NOT_FOUND"
