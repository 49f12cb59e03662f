"""A flow's steps on another machine. However one is held up, its call takes effect once."""

import json

import pytest
from starlette.responses import JSONResponse, Response

from support.flows import ref, rows, states, step
from support.machines import Local, Remote, decide, marks, waiting
from support.oauth import serving
from support.trail import records
from support.trees import git, repository

HOOK = ".github/workflows/ci.yml"
PATCH = {"edits": [{"action": "create", "path": HOOK, "newText": "x"}]}
TODO = {"name": "todo_add", "arguments": {"title": "Once"}}
RUNNING = {"status": "running", "jobId": "job_1"}
EXITED = {"status": "exited", "jobId": "job_1", "exitCode": 0, "withheld": []}


def there(name, tool, arguments, **more):
    return step(name, "machine_call", machine="far", tool=tool, arguments=arguments, **more)


class Flows:
    def __init__(self, local):
        self.local, self.remote = local, local.remote

    def run(self, first, *more):
        steps = [first, step("next", "todo_list", after=[first["id"]]), *more]
        self.local.tools("flow_create", id="f", steps=steps, workspace="one")
        return self.local.tools("flow_run", id="f", workspace="one")

    def resume(self, **retries):
        return self.local.tools("flow_resume", id="f", workspace="one", **retries)

    def count_calls(self, tool):
        return len(records(self.remote.tools.services.audit, kind="call", tool=tool))

    def script(self, *answers):
        """Has the machine give these answers in turn, and returns the tools that it is asked."""
        asked, answers = [], iter(answers)

        async def stand_in(request):
            asked.append(json.loads(await request.body())["params"]["name"])
            if isinstance(data := next(answers), Response):
                return data
            result = {"structuredContent": data, "content": [], "isError": "error" in data}
            return JSONResponse({"result": result})

        self.remote.stand_in = stand_in
        return asked


@pytest.fixture
def flows(tmp_path):
    for name in ("remote", "local"):
        (tmp_path / name).mkdir()
    remote = Remote(tmp_path / "remote", tools=marks(todo_add="ask"))
    with serving(remote.application):
        local = Local(tmp_path / "local", remote, "write-exec")
        local.add()
        yield Flows(local)


def test_a_patch_that_the_other_owner_approved_is_not_sent_again(flows):
    uses_it = step("use", "todo_add", title=ref("patch.changeId"))
    flows.run(there("patch", "apply_patch", PATCH), uses_it)
    held = flows.resume()
    assert states(held) == ["waiting", "waiting", "pending", "pending"]
    (request,) = waiting(flows.remote.tools)
    assert request in rows(held)["patch"]["problem"]["hint"]
    assert "approvalId" not in rows(held)["patch"]["problem"]
    decide(flows.remote.tools, request)
    assert flows.resume()["status"] == "completed"
    assert (flows.count_calls("apply_patch"), (flows.remote.root / HOOK).read_text()) == (1, "x")


def test_a_patch_that_the_other_owner_rejected_fails(flows):
    flows.run(there("patch", "apply_patch", PATCH))
    decide(flows.remote.tools, *waiting(flows.remote.tools), "reject")
    assert states(flows.resume()) == ["failed", "failed", "skipped"]
    assert flows.count_calls("apply_patch") == 1


def test_a_marked_call_is_sent_again_only_once_it_is_approved(flows):
    flows.run(there("todo", "call_capability", TODO))
    assert (flows.resume()["status"], flows.count_calls("todo_add")) == ("waiting", 1)
    decide(flows.remote.tools, *waiting(flows.remote.tools))
    assert flows.resume()["status"] == "completed"
    assert len(flows.remote.tools("todo_list")["todos"]) == 1


def test_an_approval_that_another_call_used_is_no_success(flows):
    flows.run(there("todo", "call_capability", TODO))
    decide(flows.remote.tools, *waiting(flows.remote.tools))
    assert not flows.local.outcome("call_capability", **TODO).is_error
    assert states(flows.resume()) == ["waiting", "waiting", "pending"]


def test_what_follows_a_push_there_waits_for_that_owner(flows, tmp_path):
    git(repository(flows.remote.root, {}), "remote", "add", "origin", str(tmp_path / "origin"))
    assert states(flows.run(there("push", "request_push", {}))) == ["waiting", "waiting", "pending"]
    decide(flows.remote.tools, *waiting(flows.remote.tools), "reject")
    assert states(flows.resume()) == ["failed", "failed", "skipped"]
    assert flows.count_calls("request_push") == 1


@pytest.mark.parametrize("gap", [Response(status_code=502), {"error": "PAUSED"}])
def test_a_job_that_could_not_be_polled_is_taken_up_again(flows, gap):
    asked = flows.script(RUNNING, gap, EXITED)
    assert flows.run(there("run", "run_command", {"command": ["make"]}))["status"] == "waiting"
    assert flows.resume()["status"] == "completed"
    assert asked == ["run_command", "read_job", "read_job"]


def test_a_job_that_the_machine_lost_runs_again_only_when_asked(flows):
    asked = flows.script(RUNNING, {"error": "JOB_LOST"}, EXITED)
    flows.run(there("run", "run_command", {"command": ["make"]}))
    assert states(flows.resume()) == ["interrupted", "uncertain", "pending"]
    assert flows.resume(retry_uncertain=True)["status"] == "completed"
    assert asked == ["run_command", "read_job", "run_command"]


@pytest.mark.parametrize(
    ("tool", "result"),
    [
        ("run_command", {"withheld": [{"path": "a", "reason": "git"}]}),
        ("git_commit", {"sequel": {"error": "CONFLICT"}}),
    ],
)
def test_exit_code_0_is_no_success_if_the_work_did_not_land(flows, tool, result):
    flows.script(RUNNING, EXITED | result)
    flow = flows.run(there("run", tool, {}, max_attempts=3))
    assert states(flow) == ["failed", "failed", "skipped"]
    assert "attempts" not in rows(flow)["run"]


def test_a_command_whose_changes_expired_unapproved_does_not_run_again(flows):
    withheld = [{"path": HOOK, "reason": "protected", "approvalId": "apr_1"}]
    expired = {"status": "expired", "summary": "make", "hint": "Ask again."}
    asked = flows.script(EXITED | {"withheld": withheld}, expired)
    assert flows.run(there("run", "run_command", {"command": ["make"]}))["status"] == "waiting"
    assert states(flows.resume()) == ["failed", "failed", "skipped"]
    assert asked == ["run_command", "approval_status"]
