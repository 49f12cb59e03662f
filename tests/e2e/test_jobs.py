"""Commands that outlast a call. Each waits for its stdin, so that no test depends on a clock."""

from support.appliance import eventually
from support.trees import snapshot


def test_a_long_job_gives_its_whole_result_by_polling(served):
    project, client = served.project(), served.client
    result = project.sh("seq 9000; echo é >&2; read; seq 9001 20000; touch made; exit 3", wait_ms=0)
    assert (result["status"], result["exitCode"], result["changes"]) == ("running", None, [])
    assert "read_job" in result["hint"]
    job, pages = client.at(job_id=result["jobId"]), []
    pages.append(job("read_job", offset=0))
    assert pages[0]["status"] == "running"
    job("control_job", action="close")
    while pages[-1]["status"] == "running" or pages[-1]["hasMore"]:
        pages.append(job("read_job", offset=pages[-1]["nextOffset"]))
    assert "".join(page["stdout"] for page in pages).split() == [str(n + 1) for n in range(20000)]
    assert "".join(page["stderr"] for page in pages) == "é\n"
    assert (pages[-1]["exitCode"], project.changes(pages[-1])) == (3, {"made": "create"})
    brief = job("read_job")
    assert (brief["stdout"][:4], brief["stdout"][-6:]) == ("1\n2\n", "20000\n")
    assert (brief["truncated"], brief["changeId"]) == (True, pages[-1]["changeId"])


def test_a_stop_keeps_the_output_and_withholds_the_changes(served):
    project = served.project()
    before = snapshot(project.root)
    job = served.client.at(job_id=project.started("touch half; echo begun; sleep 300"))
    (container,) = served.hitch.sandboxes_running("sleep 300")
    result = job("control_job", action="stop")
    assert (result["status"], result["stopped"], result["exitCode"]) == ("exited", True, None)
    assert project.withheld(result) == {"half": "command did not finish"}
    assert snapshot(project.root) == before
    assert job("control_job", action="stop") == job("read_job") == result
    assert result["stdout"] == "begun\n"
    eventually(lambda: not served.hitch.has_sandbox(container))


def test_a_write_repeated_after_the_clients_timeout_is_not_applied_twice(served):
    project, client = served.project(), served.client
    command = ["sh", "-c", "echo once >>log; echo ready; cat"]
    call = {"command": command, "cwd": project.path("."), "interactive": True}

    def record():
        (newest,) = client("execution_summary", limit=1)["records"] or [{}]
        return newest if newest.get("cwd") == project.root.name else {}

    with client.abandoned("run_command", **call):
        job_id = eventually(record)["jobId"]
    # The owner ends it, so that no reply to this client has the result.
    served.hitch.tool("control_job", job_id=job_id, action="close")
    eventually(lambda: record()["exitStatus"] == "ok")
    again = client("run_command", **call)
    assert (again["jobId"], again["joined"], again["stdout"]) == (job_id, True, "ready\n")
    assert (project / "log").read_text() == "once\n"

    third = client("run_command", **call, wait_ms=0)
    client.finished(client("control_job", job_id=third["jobId"], action="close"))
    assert (project / "log").read_text() == "once\nonce\n"
