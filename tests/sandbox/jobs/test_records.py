"""A job's lifecycle and its record, with no sandbox: each job here is stopped while it waits."""

import asyncio
import os
import sqlite3
import time
from contextlib import closing

import pytest

from hitch.common.errors import Code, HitchError
from hitch.policy.settings import Host
from hitch.sandbox.backend import MAX_UNREAD_BYTES, ProcessControls
from hitch.sandbox.commands import new_job_record
from hitch.sandbox.jobs import store
from hitch.sandbox.jobs.freshness import AWAITED_SECONDS, can_join
from hitch.sandbox.jobs.job import Job, JobStatus
from hitch.sandbox.output import CommandOutput, StreamName
from hitch.sandbox.request import CommandRequest
from support.local import Tools
from support.trees import write


@pytest.fixture
def tools(tmp_path, root):
    """With every worker taken, so that a job waits."""
    tools = Tools(tmp_path / "state", root)
    tools.services.commands._queue._running.update(map(str, range(8)))
    return tools


def request(tools, *argv):
    return CommandRequest(
        tools.workspace, tools.workspace.top(), argv or ("true",), identity=tools.caller.identity
    )


def recorded(tools, *argv, output=b""):
    job = Job(new_job_record(request(tools, *argv)), CommandOutput(), ProcessControls())
    tools.services.jobs.begin(job)
    job.output.add(StreamName.STDOUT, output)
    tools.services.jobs.end(job, job.record.model_copy(update={"status": JobStatus.OK}))
    return job


def stopped(tools, on_finish):
    cleaned = []
    job = tools.services.commands.submit(request(tools), on_finish, lambda: cleaned.append(1))
    assert not cleaned
    outcome = tools.outcome("control_job", job_id=job.id, action="stop")
    assert cleaned == [1]
    return outcome.data


def test_on_finishs_value_or_error_is_in_the_result_and_clean_up_always_comes(tools):
    def refuse(ending):
        raise HitchError(Code.VERIFY_FAILED, "No.", "Mend it.")

    assert stopped(tools, lambda end: Host(home=str(end.is_stopped)))["sequel"]["home"] == "True"
    assert stopped(tools, refuse)["sequel"]["error"] == "VERIFY_FAILED"
    assert stopped(tools, lambda ending: 1 / 0)["error"] == "INTERNAL_ERROR"
    cleaned = []
    with pytest.raises(HitchError, match="network"):
        tools.services.commands.submit(request(tools, "curl"), cleanup=lambda: cleaned.append(1))
    assert cleaned == [1]


def test_a_job_belongs_to_its_workspace(tmp_path, root, tools):
    job_id = recorded(tools, "pytest").id
    both = Tools(tmp_path / "state", root, write(tmp_path / "other", {"a.txt": "a"}))
    assert both("execution_output", workspace=root.name, id=job_id)["command"] == "pytest"
    for name, arguments in (
        ("read_job", {"job_id": job_id}),
        ("control_job", {"job_id": job_id, "action": "stop"}),
        ("execution_output", {"id": job_id}),
    ):
        assert both.error(name, workspace="other", **arguments)["error"] == "NOT_FOUND"
    assert both("execution_summary", workspace="other")["records"] == []
    assert both("test_status", workspace="other")["available"] is False


def test_a_long_wait_is_cut_short(tools, monkeypatch):
    monkeypatch.setattr("hitch.tools.commands.MAX_WAIT_MS", 1)
    assert tools("run_command", command=["true"], wait_ms=10**400)["status"] == "running"


def test_a_job_that_nobody_waits_for_holds_no_waiter(tools):
    job = tools.services.commands.submit(request(tools))
    asyncio.run(job.wait(time.monotonic() + 0.01))
    # Waking a waiter whose loop has closed would raise.
    tools.services.commands.stop(job)
    assert job.record.status is JobStatus.STOPPED


def test_unread_input_is_bounded():
    controls = ProcessControls(is_open=True)
    controls.write("x" * MAX_UNREAD_BYTES)
    with pytest.raises(HitchError, match="unread"):
        controls.write("x")


def test_an_old_result_is_not_joined(tools):
    job, services = recorded(tools), tools.services
    for age, is_joined in ((0, True), (AWAITED_SECONDS + 1, False)):
        ended = {"ended_ns": time.time_ns() - age * 10**9}
        job.record = job.record.model_copy(update=ended)
        assert can_join(job, tools.workspace, services.workspaces, tools.gate.journal) is is_joined


@pytest.mark.parametrize(("limit", "value"), [("KEPT_EXECUTIONS", 3), ("KEPT_BYTES", 35_000)])
def test_the_oldest_records_go_but_never_a_running_jobs(
    tmp_path, root, tools, monkeypatch, limit, value
):
    monkeypatch.setattr(store, limit, value)
    waiting = tools.services.commands.submit(request(tools))
    jobs = [recorded(tools, output=b"x" * 10_000) for _ in range(store.TRIM_EVERY - 1)]
    kept = Tools(tmp_path / "state", root)("execution_summary", limit=50)["records"]
    assert [record["jobId"] for record in kept] == [job.id for job in (*jobs[:-4:-1], waiting)]
    assert kept[-1]["exitStatus"] == "lost"


def test_long_and_odd_commands_fit_in_a_reply_after_a_restart(tmp_path, root, tools):
    for _ in range(50):
        job = recorded(tools, os.fsdecode(b"caf\xe9"), "\1" * 9000, output=b"\xff\0" * 50_000)
    again = Tools(tmp_path / "state", root)
    assert again("execution_summary", limit=50)["hasMore"]
    assert again("execution_output", limit=50)["items"][0]["id"] == job.id
    assert again("execution_output", action="read", id=job.id)["truncated"]


def test_a_job_that_cannot_be_recorded_still_gives_its_result(tmp_path, tools, caplog):
    with closing(sqlite3.connect(tmp_path / "state/executions.db")) as database:
        refusal = "BEGIN SELECT RAISE(FAIL, 'disk is full'); END"
        database.execute(f"CREATE TRIGGER no_room BEFORE INSERT ON executions {refusal}")
    result = stopped(tools, None)
    assert tools("execution_summary")["records"][0]["jobId"] == result["jobId"]
    assert "disk is full" in caplog.text
