"""A bridge that is killed while it writes, and the two journals behind `hitch undo`."""

import os

from support.appliance import eventually
from support.trees import repository, snapshot


def test_a_purge_first_rolls_back_what_a_killed_bridge_left(hitch, tmp_path):
    root = repository(tmp_path / "app", {"a.txt": "a\n"})
    hitch.up(root)

    def patch(name):
        edits = [{"path": name, "action": "create", "newText": name}]
        return hitch.tool("apply_patch", edits=edits)["changeId"]

    made = [patch("first"), hitch.ok("export-pro-context", cwd=root)["changeId"], patch("last")]
    assert [each["changeId"] for each in hitch.ok("changes")["changesets"]] == made[::-1]
    assert [hitch.ok("undo")["undone"] for _ in range(2)] == [made[2], made[1]]
    before = snapshot(root)

    (bridge,) = hitch.containers("bridge")
    script = "echo b >a.txt; for n in $(seq 2000); do echo $n >f$n; done"
    hitch.tool("run_command", command=["sh", "-c", script], wait_ms=0)
    eventually(lambda: any(name.startswith(".hitch-") for name in os.listdir(root)), 120)
    bridge.kill()
    bridge.wait()
    assert snapshot(root) != before
    (found,) = hitch.ok("status")["interruptedChanges"]
    assert hitch.ok("off", "--purge")["rolledBack"] == [found["changeId"]]
    assert snapshot(root) == before
    assert hitch.containers("rollback") == []
