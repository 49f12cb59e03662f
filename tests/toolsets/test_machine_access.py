"""This hitch's tier, policy and grants bind what a client does on another machine."""

from dataclasses import replace

import pytest

from hitch.common.callers import Scope
from support.flows import step
from support.machines import Local, Remote, decide, marks, waiting
from support.oauth import serving
from support.trees import write

RUN = {"command": ["true"]}
COMMIT = {"message": "Add", "paths": ["a.txt"]}
TODO = {"name": "todo_add", "arguments": {"title": "A"}}


def capability(name, **arguments):
    return "call_capability", {"name": name, "arguments": arguments}


COMMANDS = [
    ("run_command", RUN),
    ("git_commit", COMMIT | {"verify": ["true"]}),
    ("git_commit", COMMIT | {"verify": ["true"], "option_of_a_newer_hitch": 1}),
    ("control_job", {"job_id": "job_1", "action": "write", "input": "ls\n"}),
    capability("toolpy", code="1", allow_tools=[]),
]


@pytest.fixture(scope="module")
def remote(tmp_path_factory):
    remote = Remote(tmp_path_factory.mktemp("remote"), policy="write-exec")
    with serving(remote.application):
        yield remote


@pytest.fixture
def connect(tmp_path, remote):
    def connect(policy="write-exec", workspaces=(), **tools):
        local = Local(tmp_path, remote, policy, tools=marks(**tools))
        local.add(workspaces=workspaces)
        remote.paths.clear()
        return local

    yield connect
    remote.authority.revoke_all()


def error_of(local, tool="list_workspaces", arguments=None):
    return local.outcome(tool, **arguments or {}).data.get("error")


def offered(local):
    return {each["name"] for each in local.tools("machine_tools", machine="far")["tools"]}


def cover(local, *names, **more):
    ids = frozenset(local.tools.services.workspaces.select(name).id for name in names)
    local.tools.caller = replace(local.tools.caller, workspaces=ids, **more)


def test_the_write_tier_runs_no_command_there(connect, remote):
    local = connect("write")
    assert {error_of(local, *call) for call in COMMANDS} == {"MODE_DISABLED"}
    assert remote.paths == []
    assert error_of(local, "call_capability", TODO) is None
    assert {"apply_patch", "run_command"} & offered(local) == {"apply_patch"}


def test_the_write_tier_runs_no_command_in_a_flow_there(connect):
    local, steps = connect("write"), [step("run", "run_command", **RUN)]
    assert error_of(local, *capability("flow_create", id="f", steps=steps)) is None
    tool, arguments = capability("flow_run", id="f")
    (ran,) = local.outcome(tool, **arguments).data["result"]["steps"]
    assert ran["problem"]["error"] == "INSUFFICIENT_SCOPE"


def test_the_tier_is_that_of_the_machines_own_workspaces(connect, tmp_path):
    local = connect(workspaces=["one"])
    write(tmp_path, {"one/.c2c.json": '{"chatgptMode": "write"}'})
    assert error_of(local, "run_command", RUN) == "MODE_DISABLED"


def test_a_tool_that_is_denied_here_is_denied_there(connect, remote):
    local = connect(run_command="deny", todo_add="deny", git_log="deny")
    calls = [*COMMANDS, ("call_capability", TODO), ("git_log", {})]
    calls.append(("read_file", {"path": "a", "ref": "HEAD"}))
    assert {error_of(local, *call) for call in calls} == {"POLICY_DENIED"}
    assert remote.paths == []
    assert {"git_log", "git_diff", "run_command"} & offered(local) == {"git_diff"}


@pytest.mark.parametrize("also", [{}, {"machine_call": "ask"}, {"call_capability": "ask"}])
def test_a_tool_that_is_marked_here_needs_one_approval_here(connect, remote, also):
    local = connect(read_file="ask", **also)
    read = ("read_file", {"path": "a.txt"})
    assert (error_of(local, *read), remote.paths) == ("APPROVAL_REQUIRED", [])
    decide(local.tools, *waiting(local.tools))
    assert error_of(local, "read_file", {"path": "dot.png"}) == "APPROVAL_REQUIRED"
    assert [error_of(local, *read), error_of(local, *read)] == [None, "APPROVAL_REQUIRED"]


@pytest.mark.parametrize("mark", ["ask", "deny"])
def test_no_flow_or_session_there_gets_round_a_mark(connect, remote, mark):
    local = connect(apply_patch=mark)
    for call in (
        capability("flow_run", id="f"),
        capability("flow_resume", id="f"),
        capability("toolpy", code="1"),
        capability("toolpy", code="1", allow_tools=["apply_patch"]),
    ):
        assert error_of(local, *call) == "POLICY_DENIED"
    assert remote.paths == []
    error_of(local, *capability("toolpy", code="1", allow_tools=["read_file"]))
    assert remote.paths == ["/mcp"]


def test_dispatch_that_is_forbidden_here_is_not_relayed(tmp_path, remote):
    dispatch = remote.tools.services.settings.policy.dispatch.model_copy(update={"allowed": False})
    local, marks_sent = Local(tmp_path, remote, dispatch=dispatch), []
    local.add(scope=list(Scope))

    async def note_mark(request):
        marks_sent.extend(request.headers["Hitch-Relayed"].split())

    remote.stand_in = note_mark
    local.outcome()
    remote.stand_in = None
    assert set(marks_sent) == set(Scope) - {Scope.DISPATCH, Scope.RUN}


def test_each_client_here_has_its_own_requests_and_flows_there(connect, remote):
    local = connect()
    hook = {"action": "create", "path": ".github/workflows/ci.yml", "newText": "x"}
    local.outcome("apply_patch", edits=[hook])
    error_of(local, *capability("flow_create", id="own", steps=[step("a", "todo_list")]))
    status = ("approval_status", {"approval_id": waiting(remote.tools)[0]})
    calls = [status, capability("flow_get", id="own")]
    assert [error_of(local, *call) for call in calls] == [None, None]
    local.tools.caller = replace(local.tools.caller, id="another")
    assert [error_of(local, *call) for call in calls] == ["NOT_FOUND", "NOT_FOUND"]


def test_a_client_needs_every_workspace_that_the_machine_goes_with(connect, remote):
    local = connect()
    cover(local, "one", sees_unowned_records=True)
    assert local.tools("machines_list")["machines"] == []
    for name in ("machine_probe", "machine_tools"):
        assert local.tools.error(name, machine="far")["error"] == "NOT_FOUND"
    assert (error_of(local), remote.paths) == ("NOT_FOUND", [])
    cover(local, "one", "two")
    assert error_of(local) is None


def test_the_owner_chooses_the_workspaces_and_pairing_anew_keeps_them(connect):
    local = connect(workspaces=["one"])
    assert local.add()["machine"]["workspaces"] == ["one"]
    assert local.refused(workspaces=["three"]).code == "UNKNOWN_WORKSPACE"
    cover(local, "one")
    assert error_of(local) is None
    cover(local, "two")
    assert error_of(local) == "NOT_FOUND"


@pytest.mark.parametrize(("stored", "old_grant_gets"), [(None, None), (("gone",), "NOT_FOUND")])
def test_a_machine_with_no_workspace_needs_them_all(connect, stored, old_grant_gets):
    local = connect()
    local.store.save(local.store.find("far").model_copy(update={"workspaces": stored}))
    cover(local, "one")
    assert error_of(local) == "NOT_FOUND"
    cover(local, "one", sees_unowned_records=True)
    assert error_of(local) == old_grant_gets
    cover(local, "one", "two", sees_unowned_records=False)
    assert error_of(local) is None
