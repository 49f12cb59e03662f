"""`hitch doctor`: what it finds, what it repairs, and what it leaves to the owner."""

import pytest

from support.trees import repository, snapshot, write


def failures(answer):
    failed = {check["name"]: check for check in answer["checks"] if not check["ok"]}
    assert answer["ok"] == (not failed)
    assert all(check["fix"] for check in failed.values())
    return failed


@pytest.mark.extended
def test_it_repairs_only_what_is_safe_and_only_when_allowed(hitch, tmp_path):
    hitch.ok("images", "build")
    assert set(failures(hitch.json("doctor", "--no-fix"))) == {"workspaces", "services"}
    assert not hitch.state_dir.exists()
    root = write(repository(tmp_path / "app", {"a.txt": "a"}), {"data": b"x" * 5 * 2**20})
    hitch.up(root, policy="sandbox: {waiting: 0}")
    client = hitch.connect()
    client.sh("true")
    details = {check["name"]: check["detail"] for check in hitch.ok("doctor")["checks"]}
    # Once in the snapshot, and once in a working copy.
    assert details["disk"].startswith("10 MB in copies of projects, 0 MB in")
    assert (details["isolation"], hitch.ok("status")["isolation"]["view"]) == ("container", "copy")
    names = set(details)
    assert names >= {"engine", "images", "policy", "workspaces", "oauth", "tunnel", "dependencies"}
    assert names >= {"isolation.secrets", "isolation.network", "isolation.gate"}

    (hitch.state_dir / "owner-token").chmod(0o644)
    hitch.containers("launcher")[0].kill()
    before = snapshot(hitch.state_dir), snapshot(root)
    looked = hitch.cli("doctor", "--no-fix")
    assert (looked.returncode, looked.stdout.count("FAIL")) == (1, 2)
    assert (snapshot(hitch.state_dir), snapshot(root)) == before
    assert hitch.containers("launcher")[0].status == "exited"
    assert len(hitch.ok("doctor")["repairs"]) == 2
    assert client.sh("cat a.txt")["stdout"] == "a"

    write(root, {"requirements.txt": "six\n"})
    write(hitch.folder, {"policy.yaml": "mode: readonly"})
    answer = hitch.json("doctor")
    assert (answer["error"]["code"], answer["repairs"]) == ("CHECK_FAILED", [])
    assert set(failures(answer)) == {"policy", "dependencies"}
    write(root, {".c2c.json": "{"})
    write(hitch.folder, {"policy.yaml": "mod: readonly"})
    failed = failures(hitch.json("doctor"))
    assert "line 1" in failed["policy"]["detail"]
    assert ".c2c.json" in failed["workspaces"]["detail"]

    write(hitch.folder, {"policy.yaml": "mode: readonly"})
    (root / ".c2c.json").unlink()
    hitch.ok("stop")
    assert set(failures(hitch.json("doctor"))) == {"services"}
    assert not hitch.ok("status")["running"]
    no_engine = hitch.json("doctor", env={"DOCKER_HOST": f"unix://{tmp_path}/none"})
    assert set(failures(no_engine)) == {"engine"}


def test_the_isolation_is_proved_anew_and_no_failed_repair_is_claimed(hitch, tmp_path):
    hitch.up(repository(tmp_path / "app", {"a.txt": "a"}), policy="sandbox: {waiting: 0}")
    hitch.ok("up", "--tunnel")
    answer = hitch.json("doctor")
    assert (set(failures(answer)), answer["repairs"]) == ({"tunnel", "connection"}, [])
    launcher = hitch.containers("launcher")[0]
    launcher.exec_run(["rm", "/hitch/launcher/private/launcher.sock"])
    assert hitch.ok("status")["isolation"]["ok"]
    assert "isolation.sandbox" in failures(hitch.json("doctor"))
