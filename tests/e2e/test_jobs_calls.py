"""What is the same on both views: stdin, repeated calls, the queue, records, hints and the CLI."""

import json
import signal
import subprocess

import pytest

from support.appliance import CHECKOUT, eventually
from support.trees import SECRET, write

TESTS = {"test_a.py": "def test_one(): pass\ndef test_two(): assert 1 == 2\n", "a.txt": "a\n"}


@pytest.fixture(scope="module")
def served(serve):
    return serve("sandbox: {running: 2, queued: 1, waiting: 2}")


def edit(project):
    change = {"path": project.path("a.txt"), "action": "update", "oldText": "a", "newText": "b"}
    project.client("apply_patch", edits=[change])


def stop(client, *job_ids):
    for job_id in job_ids:
        assert client("control_job", job_id=job_id, action="stop")["stopped"]


def unheard(served, project, script):
    """The id of a job that has ended, though its caller has only been told that it runs."""
    job_id = project.started(f"echo ready; read; {script}")
    served.hitch.tool("control_job", job_id=job_id, action="close")
    eventually(lambda: served.hitch.tool("read_job", job_id=job_id)["status"] == "exited")
    return job_id


def test_an_ordinary_command_finds_no_input(served):
    project = served.project({"a.txt": "needle\n"})
    assert project.out("cat; rg needle") == "a.txt:needle\n"
    assert project.out("wc -c", stdin="x" * 900_000) == "900000\n"
    job = served.client.at(job_id=project.started("cat; echo end; sleep 300", stdin=""))
    assert "interactive" in job.error("control_job", action="write", input="x")["hint"]
    job("control_job", action="stop")
    assert "ended" in job.error("control_job", action="write", input="x")["message"]


def test_an_interactive_job_answers_what_is_written(served):
    project = served.project()
    job = served.client.at(job_id=project.started("cat", stdin="first\n", interactive=True))
    answer = job("control_job", action="write", input="zwölf\n")
    rest = answer["stdout"] or job("read_job", offset=answer["nextOffset"])["stdout"]
    assert (rest, answer["status"]) == ("zwölf\n", "running")
    assert job.error("control_job", action="write")["error"] == "INVALID_ARGUMENTS"
    write(project.root, {".c2c.json": '{"chatgptMode": "write"}'})
    assert job.error("control_job", action="write", input="no\n")["error"] == "MODE_DISABLED"
    (project / ".c2c.json").unlink()
    job("control_job", action="close", input="last")
    assert job("read_job")["stdout"] == "first\nzwölf\nlast"


def test_only_the_same_clients_same_call_joins_and_not_after_a_patch(served):
    project, client, script = served.project(), served.client, "echo ready; sleep 300"
    first = project.started(script)
    edit(served.project())
    assert project.sh(script, wait_ms=2001)["jobId"] == first
    second = served.hitch.connect()
    other = second.sh(script, cwd=project.path("."), wait_ms=0)["jobId"]
    longer = project.sh(script, wait_ms=0, timeout_ms=90_000)["jobId"]
    stop(client, longer)
    stop(second, other)
    edit(project)
    patched = project.sh(script, wait_ms=0)["jobId"]
    stop(client, patched, first)
    assert len({first, other, longer, patched}) == 4


def test_an_unheard_result_is_given_only_while_it_holds_or_has_written(served):
    project, client = served.project(), served.client
    reader = unheard(served, project, "cat a.txt")
    (project / "a.txt").write_text("new\n")
    result = project.sh("echo ready; read; cat a.txt")
    assert (result["jobId"] != reader, result["stdout"]) == (True, "ready\nnew\n")

    writer = unheard(served, project, "echo once >>log")
    (project / "a.txt").write_text("newer\n")
    lost = project.started("echo ready; sleep 300")
    heard = project.run("true")["jobId"]
    served.hitch.ok("restart")
    assert project.run("true")["jobId"] != heard
    assert project.sh("echo ready; read; echo once >>log")["jobId"] == writer
    assert (project / "log").read_text() == "once\n"
    assert client("read_job", job_id=reader, offset=6)["stdout"] == "a\n"
    assert client.error("read_job", job_id=lost)["error"] == "JOB_LOST"
    stop(client, project.started("echo ready; sleep 300"))


def test_a_call_in_the_queue_is_answered_and_can_leave_it(served):
    project, client = served.project(), served.client
    running = [project.started(f"echo {n}; sleep 300") for n in range(2)]
    queued = project.sh("touch never", wait_ms=100)
    assert "waiting for its turn" in queued["hint"]
    assert client.error("run_command", command=["true"])["error"] == "BUSY"
    stop(client, queued["jobId"])
    following = project.sh("touch made", wait_ms=0)
    stop(client, *running)
    assert project.changes(client.finished(following)) == {"made": "create"}
    assert not (project / "never").exists()


def test_the_records_say_what_ran_and_what_changed_since(served):
    project, client = served.project(TESTS | {".gitignore": "*.log\n"}), served.client
    (project / "old.log").touch()
    ran = project.sh("touch made && pytest -q")
    project.run("echo", "pytest")
    (project / "old.log").write_text("ignored")
    status = client("test_status")
    assert (status["outputId"], status["exitStatus"]) == (ran["jobId"], "failed")
    assert (status["tests"].startswith("1 failed, 1 passed"), status["stale"]) == (True, False)
    edit(project)
    assert client("test_status")["changedSince"] == [project.path("a.txt")]

    echo, tests = client("execution_summary", limit=2)["records"]
    assert (echo["command"], echo["tests"], tests["changedFiles"]) == ("echo pytest", None, 1)
    item = client("execution_output")["items"][0]
    assert (item["id"], item["sizeBytes"]) == (echo["outputId"], 7)
    assert "assert 1 == 2" in client("execution_output", action="read", id=ran["jobId"])["text"]

    assert project.sh("pytest -q 2>&1 | tail -1")["exitCode"] == 0
    assert client("test_status")["exitStatus"] == "unknown"
    (project / "made").unlink()
    assert client("test_status")["changedSince"] == [project.path("")]


def test_a_hint_comes_only_with_a_failure_that_it_may_explain(served):
    project = served.project(TESTS | {".env": SECRET})
    assert project.run("pytest", "-q")["hint"] is None
    assert "hides" not in project.run("pytets")["hint"]
    assert '["pytest","-q"]' in project.run("pytest -q")["hint"]
    assert "hides 1" in project.run("python3", "-c", "import os; os.environ['API_KEY']")["hint"]


def test_hitch_run_streams_and_ctrl_c_stops_the_job(served):
    project, hitch = served.project(), served.hitch
    words = [CHECKOUT / "scripts/hitch", "run", "sh", "-c", "touch half; echo ready; sleep 300"]
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    both = [
        subprocess.Popen(words, cwd=project.root, env=hitch.environment, **options) for _ in "12"
    ]
    assert [process.stdout.readline() for process in both] == ["ready\n"] * 2
    for process in both:
        process.send_signal(signal.SIGINT)
        assert "half (command did not finish)" in process.communicate()[1]
        assert process.returncode == 130
    hitch.owner_url = hitch.ok("status")["ownerUrl"]
    records = hitch.tool("execution_summary", limit=2)["records"]
    assert served.client.error("execution_output", id=records[0]["jobId"])["error"] == "NOT_FOUND"
    assert [record["exitStatus"] for record in records] == ["stopped"] * 2

    whole = hitch.cli("run", "seq", "50000", cwd=project.root)
    assert (whole.stdout.split(), whole.stderr) == ([str(n + 1) for n in range(50000)], "")
    final = json.loads(
        hitch.cli("run", "--json", "sh", "-c", "echo a; sleep 1; echo b", cwd=project.root).stdout
    )
    assert (final["status"], final["stdout"]) == ("exited", "a\nb\n")
