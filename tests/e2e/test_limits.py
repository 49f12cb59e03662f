"""Greedy commands, against small limits. After each, the next call works."""

import pytest

from hitch.gate.apply import MAX_CHANGES
from hitch.sandbox.output import KEPT_BYTES
from support.appliance import eventually
from support.trees import snapshot

SMALL = """
sandbox:
  memory_mb: 128
  processes: 32
  scratch_mb: 16
  file_mb: 8
  disk_mb: 32
  waiting: 1
"""


@pytest.fixture(scope="module")
def served(serve):
    return serve(SMALL)


@pytest.mark.parametrize(
    ("script", "limit"),
    [
        ("python3 -c 'import os, time\nwhile os.fork(): pass\ntime.sleep(60)'", "processes"),
        ("python3 -c 'x = b\"x\" * 500_000_000'", "memory_mb"),
        ("head -c 20M /dev/zero >big", "file_mb"),
        ("for n in $(seq 200); do head -c 4M /dev/zero >f$n; sleep 0.05; done", "disk_mb"),
    ],
)
def test_a_greedy_command_is_stopped_and_the_limit_named(served, script, limit):
    project = served.project()
    before = snapshot(project.root)
    result = served.client.finished(project.sh(script))
    assert result["exitCode"] != 0
    assert result["limit"] == limit
    assert f"sandbox.{limit}" in result["hint"]
    assert snapshot(project.root) == before
    modest = project.sh("head -c 4M /dev/zero >ok; python3 -c 'x = b\"x\" * 20_000_000'")
    assert (modest["exitCode"], modest["limit"]) == (0, None)


def test_endless_output_keeps_its_head_and_tail(served):
    size = 600_000_000
    script = f"printf START; head -c {size} /dev/zero | tr '\\0' x; printf END"
    result = served.client.finished(served.project().sh(script))
    assert (result["exitCode"], result["truncated"]) == (0, True)
    assert result["stdout"].startswith("STARTxxx")
    assert result["stdout"].endswith("xxxEND")
    assert result["droppedBytes"] + result["stdout"].count("x") == size
    middle = served.client("read_job", job_id=result["jobId"], offset=size // 2)
    assert size // 2 + middle["droppedBytes"] == size + len("STARTEND") - KEPT_BYTES


@pytest.mark.parametrize("times_out", [False, True])
def test_no_child_outlives_its_command(served, times_out):
    script = "(setsid sleep 300 &); sleep 300 & echo begun; read"
    job_id = served.project().started(script, timeout_ms=4000 if times_out else 60_000)
    (container,) = served.hitch.sandboxes_running("sleep 300")
    if not times_out:
        served.client("control_job", job_id=job_id, action="close")
    result = served.client.finished(served.client("read_job", job_id=job_id))
    assert result["timedOut"] == times_out
    assert served.hitch.sandboxes_running("sleep 300") == []
    eventually(lambda: not served.hitch.has_sandbox(container))


@pytest.mark.extended
def test_too_many_new_files_get_advice_that_works(serve):
    project = serve().project()
    script = f"mkdir out; seq -f out/%g {MAX_CHANGES} | xargs touch; echo b >a.txt"
    result = project.client.finished(project.sh(script))
    assert (result["exitCode"], result["changes"]) == (0, [])
    assert f"{MAX_CHANGES:,} new files are in out/" in result["hint"]
    assert "add them to .gitignore" in result["hint"]
    assert project.on_host("ls; cat a.txt; echo out >.gitignore") == "a.txt\na\n"
    assert project.changes(project.client.finished(project.sh(script))) == {"a.txt": "update"}
    assert project.out("ls out | wc -l") == f"{MAX_CHANGES}\n"
