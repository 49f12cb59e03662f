"""The `hitch` command against the real engine. Each start costs seconds, so the tests are long."""

import json
import os
import pty
import signal
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from hitch.launcher.containers.services import copy_volume, resource_name
from hitch.launcher.containers.spec import INSTANCE_LABEL, ROLE_LABEL
from hitch.launcher.protocol import list_copy_names
from hitch.policy.load import builtin_policy
from hitch_cli.deploy.host import any_free_port


@pytest.fixture
def app(tmp_path):
    folder = tmp_path / "app"
    (folder / "src").mkdir(parents=True)
    return folder


def ids(hitch):
    return {c["role"]: c["id"] for c in hitch.json("status")["containers"]}


def names(reply):
    return [workspace["workspaceName"] for workspace in reply["workspaces"]]


def code(reply):
    return reply.get("error", {}).get("code")


@pytest.mark.extended
def test_up_changes_only_what_differs_and_remembers_only_what_worked(hitch, engine, app, tmp_path):
    arguments = (
        "up",
        "-w",
        str(app),
        "--no-tunnel",
        "--mode",
        "write",
        "--port",
        str(any_free_port()),
    )
    with ThreadPoolExecutor() as threads:
        first, second = threads.map(lambda _: hitch.json(*arguments), range(2))
    assert first["ok"], first
    assert first["mcpUrl"] == second["localUrl"] == f"http://127.0.0.1:{arguments[-1]}/mcp"
    assert first["isolation"]["ok"]
    started = ids(hitch)
    token = (hitch.state_dir / "owner-token").read_text()
    assert token not in json.dumps([engine.api.inspect_container(c) for c in started.values()])

    again = hitch.cli("-d", env={"http_proxy": "http://127.0.0.1:1", "no_proxy": ""})
    assert again.stderr == ""
    assert all(words in again.stdout for words in (first["mcpUrl"], "(write)", "Pairing code"))
    assert ids(hitch) == started

    with socket.create_server(("127.0.0.1", 0)) as other:
        assert code(hitch.json("up", "--port", str(other.getsockname()[1]))) == "PORT_TAKEN"
    assert code(hitch.json("up", "-w", str(hitch.state_dir))) == "INVALID_WORKSPACE"
    assert code(hitch.json("up", "--policy", "strcit")) == "POLICY_INVALID"
    assert ids(hitch) == started

    web = tmp_path / "web"
    web.mkdir()
    (web / ".c2c.json").write_text("{broken")
    assert ".c2c.json" in hitch.json("workspace", "add", str(web))["error"]["message"]
    assert names(hitch.json("status")) == names(hitch.json("workspace", "list")) == ["app"]
    (web / ".c2c.json").unlink()
    hitch.json("workspace", "add", str(web))
    assert names(hitch.json("status")) == ["app", "web"]

    app.rename(tmp_path / "moved")
    skipped = hitch.cli("up", "--json")
    assert f"skipping {app}" in skipped.stderr
    assert names(json.loads(skipped.stdout)) == ["web"]
    assert names(hitch.json("workspace", "list")) == ["app", "web"]
    assert names(hitch.json("workspace", "remove", "web")) == ["app"]
    assert names(hitch.json("status")) == []


def test_run_is_the_models_command_and_up_follows_a_replaced_folder(hitch, app, tmp_path):
    (app / "test.pem").write_text("key")
    subprocess.run("git init -q && git add test.pem", shell=True, cwd=app, check=True)
    up = hitch.cli("up", "-d", "--no-tunnel", "-w", str(app))
    assert all(words in up.stdout for words in ("Tracked       test.pem", "policy allow")), (
        up.stderr
    )

    script = r"cat; printf '\033[2J\007' >&2; touch made ../.mcp.json; exit 3"
    done = hitch.cli("run", "--stdin", "--", "sh", "-c", script, cwd=app / "src", input="piped\n")
    assert (done.returncode, done.stdout) == (3, "piped\n")
    assert all(w in done.stderr for w in ("\\x07", " src/made\n", "withheld .mcp.json")), done
    assert "\x1b" not in done.stderr
    assert (app / "src/made").exists()
    assert hitch.cli("run", "cat", "-u", cwd=app, input="not asked for").stdout == ""
    late = hitch.cli("run", "-w", "app", "--timeout", "1", "sleep", "30")
    assert (late.returncode, len(late.stderr.splitlines())) == (124, 1)
    assert code(json.loads(hitch.cli("run", "--json", "true", cwd=tmp_path).stdout)) == (
        "UNKNOWN_WORKSPACE"
    )

    app.rename(tmp_path / "old")
    app.mkdir()
    (app / "new").touch()
    assert hitch.json("up")["ok"]
    assert hitch.cli("run", "ls", cwd=app).stdout == "new\n"


def test_stop_keeps_what_off_revokes_and_purge_leaves_nothing(hitch, engine, app):
    up = hitch.json("up", "-w", str(app), "--no-tunnel", "--port", str(any_free_port()))
    instance = hitch.json("status")["instance"]
    own = {"label": f"{INSTANCE_LABEL}={instance}"}
    assert hitch.json("pair")["pairingCode"] != up["pairingCode"]
    assert hitch.json("compose")["compose"].startswith(f"name: hitch-{instance}\n")

    # A launcher that is killed leaves its sandboxes behind. Another instance's are not ours.
    assert hitch.cli("run", "true", cwd=app).returncode == 0
    launcher = engine.containers.get(ids(hitch)["launcher"])
    launcher.kill()
    labels = {INSTANCE_LABEL: f"not-{instance}", ROLE_LABEL: "sandbox"}
    stranger = engine.containers.create(launcher.image, "true", labels=labels)
    assert hitch.json("stop")["ok"]
    stranger.remove()
    assert {c.labels[ROLE_LABEL]: c.status for c in engine.containers.list(True, filters=own)} == {
        "bridge": "exited",
        "launcher": "exited",
    }
    kept = {resource_name(instance, name) for name in ("state", "layers", "launcher")}
    kept |= {copy_volume(instance, name) for name in list_copy_names(builtin_policy().sandbox)}
    assert {volume.name for volume in engine.volumes.list(filters=own)} == kept
    assert code(hitch.json("pair")) == "NOT_RUNNING"
    assert hitch.json("logs")["lines"]

    restarted = hitch.json("restart")
    assert (restarted["mcpUrl"], restarted["auth"]["pairingActive"]) == (up["mcpUrl"], True)
    assert hitch.json("off")["ok"]
    assert not hitch.json("restart")["auth"]["pairingActive"]

    hitch.json("pair")
    hitch.json("stop")
    assert hitch.json("off")["ok"]
    assert not hitch.json("restart")["auth"]["pairingActive"]

    assert hitch.json("off", "--purge")["ok"]
    assert engine.containers.list(True, filters=own) == []
    assert engine.volumes.list(filters=own) == engine.networks.list(filters=own) == []


def test_a_bare_hitch_asks_about_the_folder_and_stays_until_ctrl_c(hitch, app):
    assert code(json.loads(hitch.cli("--json", cwd=app).stdout)) == "NO_WORKSPACE"
    keyboard, terminal = pty.openpty()
    environment = os.environ | {"HOME": str(hitch.home), "HITCH_STATE_DIR": str(hitch.state_dir)}
    with subprocess.Popen(
        [sys.executable, "-m", "hitch_cli"],
        cwd=app,
        env=environment,
        stdin=terminal,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    ) as process:
        os.write(keyboard, b"y\n")
        assert any("Ctrl+C" in line for line in process.stdout), process.stderr.read()
        serving = hitch.json("status")
        process.send_signal(signal.SIGINT)
        _, said = process.communicate()
    os.close(keyboard)
    os.close(terminal)
    assert names(serving) == ["app"]
    assert f"work in {app}?" in said
    assert (process.returncode, "Every grant is kept" in said) == (0, True)
    assert hitch.json("status")["running"] is False
