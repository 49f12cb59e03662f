"""Who may connect to which job, and the hints that lead there, through the fake back end."""

from dataclasses import replace

import pytest

from hitch.bridge.admin.app import OWNER_CALLER
from hitch.policy.load import builtin_policy
from sandbox.fake_backend import FakeBackend, FakeSandbox
from support.appliance import eventually
from support.local import Tools
from support.trail import records
from support.trees import write


def serve(process):
    process.sandbox.loopback[8000] = "hello"


def fetch(process):
    answer = process.sandbox.loopback.get(8000)
    process.print(answer or "ConnectionRefusedError: [Errno 111] Connection refused")
    return 0 if answer else 1


@pytest.fixture
def backend(tmp_path):
    backend = FakeBackend(tmp_path / "backend")
    backend.programs |= {"serve": serve, "fetch": fetch, "curl": lambda process: 7}
    return backend


@pytest.fixture
def running():
    return 3


@pytest.fixture
def tools(tmp_path, root, backend, running):
    policy = builtin_policy()
    limits = policy.sandbox.model_copy(update={"running": running})
    policy = policy.model_copy(update={"sandbox": limits})
    tools = Tools(tmp_path / "state", write(root, {"web/a.txt": "a"}), policy=policy)
    commands = tools.services.commands
    backend.serve(tools)
    yield tools
    for job in reversed(tools.services.jobs.running()):
        commands.stop(job)
    commands._queue._workers.shutdown()


def start(tools, program="serve", **arguments):
    return tools("run_command", command=[program], wait_ms=0, **arguments)["jobId"]


@pytest.fixture
def server(tools, backend):
    job_id = start(tools, cwd="web")
    eventually(lambda: any(each.loopback for each in backend.sandboxes))
    return job_id


def refusal(tools, job_id):
    return tools.error("run_command", command=["fetch"], connect_to=job_id)


def test_only_a_connected_command_reaches_the_server(tools, server):
    assert tools("run_command", command=["fetch"], connect_to=server)["stdout"] == "hello\n"
    hint = tools("run_command", command=["fetch"])["hint"]
    assert f"set connect_to to its id. Running: {server} (serve)." in hint


def test_a_job_that_has_no_sandbox_yet_is_waited_for(tools, backend):
    with tools.services.commands.isolation._lock:
        second = start(tools, "fetch", connect_to=start(tools))
    tools("read_job", job_id=second)
    assert backend.sandboxes[-1].loopback is backend.sandboxes[-2].loopback


def test_another_grants_job_is_unknown_and_unnamed_but_the_owner_reaches_it(tools, server):
    tools.caller = replace(tools.caller, id="another")
    foreign, unknown = refusal(tools, server), refusal(tools, "job_0")
    assert foreign == unknown | {"message": unknown["message"].replace("job_0", server)}
    assert foreign["error"] == "NOT_FOUND"
    hint = tools("run_command", command=["fetch"])["hint"]
    assert ("connect_to" in hint, server in hint) == (True, False)
    tools.caller = OWNER_CALLER
    assert tools("run_command", command=["fetch"], connect_to=server)["exitCode"] == 0


def test_a_job_of_another_workspace_is_unknown(tools, server):
    job = tools.services.jobs.named(server)
    own, job.record = job.record, job.record.model_copy(update={"workspace": "another"})
    assert refusal(tools, server)["error"] == "NOT_FOUND"
    job.record = own


def test_an_ended_and_a_queued_job_are_refused(tools, server):
    tools("control_job", job_id=server, action="stop")
    assert "has ended" in refusal(tools, server)["message"]
    *_, queued = (start(tools) for _ in range(4))
    assert refusal(tools, queued)["error"] == "BUSY"


def test_a_command_whose_job_ended_while_it_was_queued_does_not_run(tools, backend, server):
    start(tools), start(tools)
    second = start(tools, "fetch", connect_to=server)
    tools("control_job", job_id=server, action="stop")
    assert f"{server} has ended" in tools.error("read_job", job_id=second)["message"]
    assert not any(each.spec.loopback_of for each in backend.sandboxes)


def test_the_jobs_folder_must_still_allow_commands(tools, root, monkeypatch):
    # The fake would stop the job for any new rule, though this one hides nothing.
    monkeypatch.setattr(FakeSandbox, "sync_from_workspace", lambda self: None)
    server = start(tools, cwd="web")
    write(root, {"web/.c2c.json": '{"chatgptMode": "write"}'})
    assert refusal(tools, server)["error"] == "MODE_DISABLED"


@pytest.mark.parametrize("running", [1])
def test_a_command_that_could_only_wait_for_its_jobs_end_is_refused(tools, server):
    assert "sandbox.running is 1" in refusal(tools, server)["message"]


def test_a_back_end_that_shares_no_loopback_says_what_works(tools, backend, server):
    backend.can_share_loopback = False
    error, failed = refusal(tools, server), tools("run_command", command=["fetch"])
    assert error["error"] == "NOT_AVAILABLE"
    assert "in one command" in error["hint"]
    assert "in one command" in failed["hint"]


def test_a_connected_command_learns_whether_its_job_still_runs(tools, backend, server):
    assert "may not listen" in tools("run_command", command=["curl"], connect_to=server)["hint"]
    backend.programs["curl"] = lambda process: 7 if process.stdin else None
    second = start(tools, "curl", connect_to=server)
    eventually(lambda: tools.services.jobs.named(second).controls.slot)
    tools("control_job", job_id=server, action="stop")
    tools("control_job", job_id=second, action="write", input="go")
    assert "ended while this ran" in tools("read_job", job_id=second)["hint"]


def test_a_repeated_call_joins_only_with_the_same_job(tools, server):
    tools.caller = replace(tools.caller, is_remote=True)
    connected = start(tools, connect_to=server)
    assert start(tools) != connected
    tools("control_job", job_id=server, action="stop")
    assert start(tools, connect_to=server) == connected


def test_the_call_and_the_jobs_end_are_on_record_with_the_job(tools, server):
    tools("run_command", command=["fetch"], connect_to=server)
    tools.services.audit.flush()
    details = [each["details"] for each in records(tools.services.audit)]
    assert server in [each.get("connectTo") for each in details]
    assert server in [each.get("arguments", {}).get("connect_to") for each in details]


@pytest.mark.parametrize(
    "line",
    [
        "curl -s http://localhost:8000/a",
        "curl http://app.localhost",
        "/usr/bin/wget 127.0.0.1:8000",
        "curl http://[::1]:80",
        "curl --version",
        "nc -z 0.0.0.0 80",
        "nc -lp 8000",
    ],
)
def test_a_client_that_may_mean_a_loopback_runs(tools, line):
    assert tools("run_command", command=line.split())["status"] == "exited"


@pytest.mark.parametrize("line", ["curl -l example.test", "wget localhost.test", "nc host.test 80"])
def test_any_other_client_is_refused_with_the_way_that_works(tools, server, line):
    error = tools.error("run_command", command=line.split())
    assert error["error"] == "COMMAND_DENIED"
    assert [word in error["hint"] for word in ("connect_to", server, "push")] == [True, True, False]


def test_a_quiet_client_gets_the_hint_and_another_failure_does_not(tools, backend):
    assert "start it as a job" in tools("run_command", command=["curl", "localhost"])["hint"]
    backend.programs["curl"] = lambda process: 22
    assert tools("run_command", command=["curl", "localhost"])["hint"] is None
