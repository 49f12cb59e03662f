"""The checks around every tool, and the schemas that the model reads."""

import asyncio
import json
import os
import time
from dataclasses import replace

import pytest

from hitch.common.callers import Scope
from hitch.policy.load import builtin_policy
from hitch.policy.schema import Tier, Toolset
from hitch.policy.settings import Host
from hitch.tools.catalogue import TOOLS
from hitch.tools.framework.tool import Arguments, Call, tool
from hitch.tools.framework.tool_io import input_schema
from hitch.tools.pipeline import TOOLS_BY_NAME, call_tool, list_tools
from support.local import Tools
from support.trees import SECRET, snapshot, write

CALLS = {
    "apply_patch": {"edits": [{"path": "a", "action": "create", "newText": "x"}]},
    "run_command": {"command": ["true"]},
    "control_job": {"job_id": "job_1", "action": "stop"},
}
each_tool = pytest.mark.parametrize("each", TOOLS, ids=lambda each: each.name)


def catalogue(tools):
    return {each.name for each in list_tools(tools.services, tools.caller)}


def called(tools, each):
    return asyncio.run(call_tool(tools.services, tools.caller, each, {}))


@each_tool
def test_a_tool_needs_its_scope(tmp_path, root, each):
    tools = Tools(tmp_path / "state", root, scopes=set(Scope) - {each.scope})
    assert each.name not in catalogue(tools)
    assert tools.error(each.name)["error"] == "INSUFFICIENT_SCOPE"
    policy = builtin_policy().model_copy(update={"toolsets": tuple(Toolset)})
    assert each.name in catalogue(
        Tools(tmp_path / "state", root, policy=policy, scopes=[each.scope], dispatch=True)
    )


@pytest.mark.parametrize(
    ("policy", "absent"),
    [("readonly", set(CALLS)), ("write", {"run_command", "control_job"}), ("strict", set())],
)
def test_a_tool_above_the_tier_is_absent_and_refused(tmp_path, root, policy, absent):
    tools = Tools(tmp_path / "state", root, policy=builtin_policy(policy))
    assert set(CALLS) - catalogue(tools) == absent
    for name in absent:
        assert tools.error(name, **CALLS[name])["error"] == "MODE_DISABLED"
    assert snapshot(root) == {}


def test_the_tier_holds_for_a_tool_that_checks_nothing_itself(root, tools):
    @tool("Careless", Scope.WRITE, Tier.WRITE)
    def careless(call: Call, arguments: Arguments):
        return call.workspace.registration

    assert not called(tools, careless).is_error
    write(root, {".c2c.json": '{"chatgptMode": "readonly"}'})
    assert called(tools, careless).data["error"] == "MODE_DISABLED"
    assert "apply_patch" not in catalogue(tools)


def test_each_workspace_keeps_its_own_tier(tmp_path, root):
    closed = write(tmp_path / "closed", {".c2c.json": '{"chatgptMode": "readonly"}'})
    tools, patch = Tools(tmp_path / "state", root, closed), CALLS["apply_patch"]
    assert "apply_patch" in catalogue(tools)
    assert tools.error("apply_patch", workspace="closed", **patch)["error"] == "MODE_DISABLED"
    assert tools.error("apply_patch", **patch)["error"] == "AMBIGUOUS_WORKSPACE"
    assert tools("apply_patch", workspace=root.name, **patch)["applied"]


@pytest.mark.parametrize(
    ("name", "arguments", "named"),
    [
        ("read_file", {}, "path"),
        ("read_file", {"path": None}, "path"),
        ("read_file", {"path": 5}, "path"),
        ("read_file", {"path": "a", "startLine": 1}, "startLine"),
        ("run_command", {"command": []}, "command"),
        ("run_command", {"command": "pytest -q"}, '["pytest","-q"]'),
        ("read_job", {"job_id": "job_1", "offset": -1}, "offset"),
        ("run_command", {"command": ["a\0b"]}, "command.0"),
        ("run_command", {"command": ["true"], "timeout_ms": -1}, "timeout_ms"),
        ("apply_patch", {"edits": [{"path": "a", "action": "chmod"}]}, "edits.0.action"),
        ("workspace_info", {"x" * 50_000: 1}, "xxx"),
    ],
)
def test_bad_arguments_are_named(tools, name, arguments, named):
    error = tools.error(name, **arguments)
    assert error["error"] == "INVALID_ARGUMENTS"
    assert named in error["message"]
    assert error["hint"].startswith(f"{name} takes: workspace")


def test_null_means_not_given(root, tools):
    write(root, {"a": "x"})
    assert tools("list_directory", path=None, depth=None) == tools("list_directory")


def test_a_fault_is_logged_and_not_shown(tools, caplog):
    @tool("Faulty", Scope.READ)
    async def faulty(call: Call, arguments: Arguments):
        raise RuntimeError(SECRET)

    outcome = called(tools, faulty)
    assert (outcome.is_error, outcome.data["error"]) == (True, "INTERNAL_ERROR")
    assert SECRET not in outcome.text
    assert SECRET in caplog.text


def test_a_remote_call_is_answered_in_time_and_the_owners_is_waited_for(tools, monkeypatch):
    @tool("Slow", Scope.WRITE, Tier.WRITE)
    def slow(call: Call, arguments: Arguments):
        time.sleep(0.2)
        return Host()

    monkeypatch.setattr("hitch.tools.pipeline.MAX_CALL_SECONDS", 0)
    assert not called(tools, slow).is_error
    tools.caller = replace(tools.caller, is_remote=True)
    error = called(tools, slow).data
    assert (error["error"], "may still take effect" in error["hint"]) == ("BUSY", True)


@pytest.mark.parametrize(
    ("given", "sent"),
    [(os.fsdecode(b"caf\xe9"), r"caf\xe9"), ("caf\ud800", "caf?")],
    ids=["file name", "half a surrogate pair"],
)
def test_a_name_that_is_not_utf_8_still_gives_a_reply(tools, given, sent):
    @tool("Name", Scope.READ)
    def name(call: Call, arguments: Arguments):
        return Host(home=given)

    outcome = called(tools, name)
    assert json.loads(outcome.text.encode()) == outcome.data
    assert outcome.data["home"] == sent


@each_tool
def test_a_schema_is_whole_and_stands_alone(each):
    schema, fields = input_schema(each.arguments), each.arguments.model_fields
    assert list(schema["properties"]) == list(fields)
    assert schema.get("required", []) == [name for name in fields if fields[name].is_required()]
    assert schema["additionalProperties"] is False
    assert [word for word in ("$ref", "$defs", '"null"') if word in json.dumps(schema)] == []
    assert each.description


def test_edits_are_described_in_camel_case():
    edit = input_schema(TOOLS_BY_NAME["apply_patch"].arguments)["properties"]["edits"]["items"][
        "properties"
    ]
    assert {"oldText", "newText", "newPath", "expectedSha256"} <= set(edit)
    assert set(edit["action"]["enum"]) == {"create", "update", "delete", "move"}
