"""Greedy commands, against small limits. After each, the next call works."""

import pytest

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


@pytest.mark.parametrize(("rest", "timeout_ms"), [("", 60_000), ("wait", 1500)])
def test_no_child_outlives_its_command(served, rest, timeout_ms):
    script = f"cat /etc/hostname; (setsid sleep 300 &); sleep 300 & {rest}"
    result = served.project().sh(script, timeout_ms=timeout_ms)
    assert result["timedOut"] == bool(rest)
    container = result["stdout"].strip()
    assert len(container) == 12
    eventually(lambda: container not in [c.id[:12] for c in served.hitch.containers("sandbox")])
