"""When a part of the appliance dies, or the ground moves under it."""

from concurrent.futures import ThreadPoolExecutor

from support.appliance import eventually
from support.trees import SECRET, repository, snapshot, write


def test_without_a_sandbox_nothing_runs(hitch, tmp_path):
    root = repository(tmp_path / "app", {"a.txt": "a"})
    hitch.up(root)
    client = hitch.connect()
    (launcher,) = hitch.containers("launcher")
    launcher.stop()
    assert hitch.containers("sandbox") == []
    assert client.error("run_command", command=["touch", "ran"])["error"] == "SANDBOX_UNAVAILABLE"
    assert not (root / "ran").exists()
    assert client("read_file", path="a.txt")["content"] == "a"
    hitch.up()
    client("run_command", command=["touch", "ran"])
    assert (root / "ran").exists()


def test_a_replaced_folder_is_never_seen_as_the_old_one(hitch, tmp_path):
    root = tmp_path / "workspace"
    project = repository(root / "app", {"old.txt": "old"})
    hitch.up(root)
    client = hitch.connect()
    assert client.sh("ls -A | grep -v .git", cwd="app")["stdout"] == "old.txt\n"
    project.rename(root / "before")
    repository(project, {"new.txt": "new", ".env": SECRET})
    assert client.sh("ls -A | grep -v .git", cwd="app")["stdout"] == "new.txt\n"

    root.rename(tmp_path / "moved")
    write(root, {".env": SECRET})
    assert client.error("run_command", command=["cat", ".env"])["error"] == "WORKSPACE_UNAVAILABLE"


def test_a_home_directory_is_never_a_project(hitch):
    repository(hitch.home / "code/app", {"a.txt": "a"})
    write(hitch.home, {".config/tool/token": SECRET})
    hitch.up(hitch.home)
    client = hitch.connect()
    assert "code/app" in client.error("run_command", command=["ls"])["hint"]
    assert client.sh("cat a.txt", cwd="code/app")["stdout"] == "a"
    assert [entry["path"] for entry in client("list_directory")["entries"]] == ["code/"]


def test_the_queue_is_bounded_and_a_killed_bridge_leaves_nothing(hitch, tmp_path):
    root = repository(tmp_path / "app", {"a.txt": "a"})
    hitch.up(root, policy="sandbox: {waiting: 0, running: 3, queued: 5}")
    client, before = hitch.connect(), snapshot(root)

    def call(number):
        command = ["sh", "-c", f">f{number}; sleep 99"]
        try:
            return client.outcome("run_command", command=command, wait_ms=44_000)[1]
        except OSError:
            return {"error": "cut off"}

    with ThreadPoolExecutor(20) as threads:
        calls = [threads.submit(call, number) for number in range(20)]
        eventually(lambda: sum(each.done() for each in calls) == 12)
        eventually(lambda: [c.status for c in hitch.containers("sandbox")] == ["running"] * 3)
        hitch.containers("bridge")[0].kill()
    assert sorted(each.result()["error"] for each in calls) == ["BUSY"] * 12 + ["cut off"] * 8
    hitch.up()
    lost = client("execution_summary", limit=50)["records"]
    assert [record["exitStatus"] for record in lost] == ["lost"] * 8
    assert client.error("read_job", job_id=lost[0]["jobId"])["error"] == "JOB_LOST"
    assert client.sh("ls")["stdout"] == "a.txt\n"
    eventually(lambda: hitch.containers("sandbox") == [])
    assert snapshot(root) == before
