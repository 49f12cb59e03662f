"""A client asks over MCP, and the owner answers in a terminal."""

import os
import pty
import subprocess

from support.appliance import CHECKOUT
from support.building import IMAGE_NODE
from support.native import Native
from support.trees import git


def answered(hitch, name, answer):
    """What `hitch approve` shows in a terminal before it is given `answer`."""
    ours, theirs = pty.openpty()
    command, screen = [CHECKOUT / "scripts/hitch", "approve", name], b""
    with subprocess.Popen(command, env=hitch.environment, stdin=theirs, stderr=theirs):
        os.close(theirs)
        while b"[y/N]" not in screen:
            screen += os.read(ours, 65536)
        os.write(ours, f"{answer}\n".encode())
    os.close(ours)
    return screen.decode()


def test_a_commands_protected_write_and_conflict_wait_for_the_owner(served):
    project, client, hitch = served.project(), served.client, served.hitch
    script = r"mkdir .vscode; printf '\033[2J' >.vscode/tasks.json; echo job | tee a.txt b.txt .env"
    job_id = project.started(f"{script}; read")
    (project / "a.txt").write_text("owner\n")
    result = client.finished(client("control_job", job_id=job_id, action="close"))
    ids = {each["reason"]: each.get("approvalId") for each in result["withheld"]}
    name = ids["protected"]
    assert ids == {"protected": name, "conflict": name, "denied": None}
    assert (project.changes(result), name in result["hint"]) == ({"b.txt": "create"}, True)
    [bridge] = hitch.containers("bridge")
    assert bridge.logs().decode().count("hitch approve apr_") == 1
    assert "1 waiting" in hitch.cli("status").stdout
    assert hitch.json("approve", name)["error"]["code"] == "APPROVAL_REQUIRED"

    screen = answered(hitch, name, "")
    assert all(w in screen for w in ("| +⟨U+001B⟩[2J", "| -owner", "| +job", "[conflict]"))
    assert ("\x1b" in screen, (project / ".vscode").exists()) == (False, False)
    answered(hitch, name, "y")
    assert (project / ".vscode/tasks.json").read_text() == "\x1b[2J"
    assert ((project / "a.txt").read_text(), (project / ".env").exists()) == ("job\n", False)
    assert client("approval_status", approval_id=name)["status"] == "done"


def test_a_build_runs_once_it_is_approved(served):
    project = served.project(
        {
            "package.json": '{"dependencies": {"own": "file:own"}}',
            **IMAGE_NODE,
            "own/package.json": '{"name": "own", "version": "1.0.0"}',
        }
    )
    name = served.client("request_build", path=project.path("."))["approvalId"]
    done = served.hitch.cli("approve", name, "--yes")
    assert (done.returncode, "First build, from" in done.stderr) == (0, True), done.stderr
    assert served.client("approval_status", approval_id=name)["status"] == "done"
    assert project.out("ls node_modules") == "own\n"


def test_a_push_and_a_marked_call_with_no_engine(serve, tmp_path):
    served = serve("tools: {run_command: ask}", Native)
    project, client, hitch = served.project(), served.client, served.hitch
    git(tmp_path, "init", "-q", "--bare")
    git(project.root, "remote", "add", "origin", tmp_path)
    push = client("request_push", path=project.path("."))["approvalId"]
    call = client.error("run_command", command=["true"])["approvalId"]
    assert [each["approvalId"] for each in hitch.ok("approvals")["approvals"]] == [call, push]
    assert str(tmp_path) in answered(hitch, push, "y")
    assert git(tmp_path, "rev-parse", "main") == git(project.root, "rev-parse", "HEAD")
    assert client("approval_status", approval_id=push)["status"] == "done"
    assert git(project.root, "rev-parse", "HEAD").strip() in hitch.cli("audit", "--ndjson").stdout
    hitch.ok("reject", call, "--reason", "No need")
    assert "No need" in client.error("run_command", command=["true"])["message"]
    assert client.error("request_build")["error"] == "NOT_AVAILABLE"
