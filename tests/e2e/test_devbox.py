"""What is particular to compose.yaml. The checkout lies inside the workspace, under odd names."""

import os

import pytest

from support.appliance import eventually
from support.devbox import Devbox
from support.projects import Served
from support.trees import SECRET, git, snapshot, write

CHECKOUT = "our tools/hitch"


@pytest.fixture(scope="module")
def served(engine, tmp_path_factory):
    folder = tmp_path_factory.mktemp("devbox")
    workspace = folder / 'My "Prüf" $HOME, v1'
    # Compose is given another path to the checkout than the one in the workspace.
    (workspace / CHECKOUT).mkdir(parents=True)
    (folder / "link").symlink_to(workspace / CHECKOUT)
    devbox = Devbox(folder / "hitch", engine, folder / "link")
    write(devbox.checkout, {"tunnel-token": SECRET})
    devbox.configure(HITCH_GIT_NAME='Ada "A" L', HITCH_GIT_EMAIL="ada@example.com")
    try:
        yield Served(devbox, workspace)
    finally:
        devbox.purge()


def create(path):
    return {"edits": [{"path": path, "action": "create", "newText": "new\n"}]}


def test_the_checkout_is_protected_and_its_secrets_are_hidden(served):
    client, before = served.client, snapshot(served.workspace / CHECKOUT)
    override = f"{CHECKOUT}/compose.override.yaml"
    assert client.error("apply_patch", **create(override))["error"] == "PROTECTED_PATH"
    result = client.sh("cat tunnel-token; ls -A . build-network; echo >>Dockerfile", cwd=CHECKOUT)
    assert result["withheld"] == [{"path": f"{CHECKOUT}/Dockerfile", "reason": "protected"}]
    seen = set(result["stdout"].split())
    assert ("Dockerfile" in seen, seen & {SECRET, "tunnel-token", "pip.conf"}) == (True, set())
    for name in ("tunnel-token", ".env", "build-network/pip.conf"):
        refusal = client.error("read_file", path=f"{CHECKOUT}/{name}")
        assert refusal["error"] == "ACCESS_DENIED_SENSITIVE_FILE"
    assert snapshot(served.workspace / CHECKOUT) == before
    assert client("apply_patch", **create("our tools/beside.txt"))["applied"]


def test_the_services_have_only_what_they_need(served):
    devbox = served.hitch
    (bridge,), (launcher,) = map(devbox.containers, ("bridge", "launcher"))
    published = [to for ports in bridge.ports.values() for to in ports or ()]
    assert published == [{"HostIp": "127.0.0.1", "HostPort": str(devbox.variables["HITCH_PORT"])}]
    assert bridge.exec_run("test -e /hitch/engine.sock").exit_code == 1
    assert launcher.exec_run("ls /hitch/state").output == b""
    assert list(launcher.attrs["NetworkSettings"]["Networks"]) == ["none"]
    for host in (bridge.attrs["HostConfig"], launcher.attrs["HostConfig"]):
        assert (host["ReadonlyRootfs"], host["CapDrop"]) == (True, ["ALL"])
        assert host["RestartPolicy"]["Name"] == "unless-stopped"


def test_the_owner_sees_changes_and_takes_them_back(served):
    project, devbox = served.project(), served.hitch
    change = served.client("apply_patch", **create(project.path("b.txt")))["changeId"]
    assert devbox.owner("changes")["changesets"][0]["changeId"] == change
    assert "+new" in devbox.owner("changes", change)["diff"]
    assert devbox.owner("undo")["undone"] == change
    assert not (project / "b.txt").exists()
    assert devbox.owner("changes", "unknown")["error"]["code"] == "NOT_FOUND"


def test_a_commit_has_the_name_in_the_environment_file(served):
    project = served.project()
    (project / "a.txt").write_text("b\n")
    served.client("git_commit", message="Change", paths=[project.path("a.txt")])
    assert git(project.root, "log", "-1", "--format=%an <%ae>") == 'Ada "A" L <ada@example.com>\n'


def test_it_comes_back_from_a_crash_though_the_launcher_is_last(served):
    """As after a power cut: the engine starts containers in any order, and Compose has no part."""
    project, devbox = served.project(), served.hitch
    project.started("echo ready; sleep 300")
    (bridge,), (launcher,) = map(devbox.containers, ("bridge", "launcher"))
    left = {container.id for container in devbox.containers("sandbox")}
    for container in (launcher, bridge):
        container.kill()
        container.wait()
    bridge.start()
    eventually(lambda: "-m hitch.bridge" in str(bridge.top()["Processes"]))
    launcher.start()
    assert devbox.owner("status")["isolation"]["ok"]
    assert project.out("cat a.txt") == "a\n"
    assert not left & {container.id for container in devbox.containers("sandbox")}


def test_a_bad_value_fails_the_start_with_its_reason(served):
    devbox = served.hitch
    devbox.configure(HITCH_HOSTNAME="http://plain.example.com")
    assert devbox.compose("up", "-d", "--no-build", check=False).returncode != 0
    assert "HITCH_HOSTNAME is not a hostname" in devbox.compose("logs", "check").stdout
    devbox.configure(HITCH_HOSTNAME="")
    devbox.compose("up", "-d", "--no-build")
    assert devbox.owner("status")["auth"]["grants"]
    assert served.project().out("id -u") == f"{os.getuid()}\n"
