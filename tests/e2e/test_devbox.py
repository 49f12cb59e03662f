"""What is particular to compose.yaml. The checkout lies inside the workspace, under odd names."""

import base64
import json
import subprocess

import pytest

from hitch_cli.deploy import images
from hitch_cli.deploy.instance import Instance
from support.appliance import eventually
from support.client import Connection
from support.devbox import Devbox, compose_command
from support.projects import Served
from support.trees import git, repository, snapshot, write
from support.tunnels import Outsider, certificate, stand_in

CHECKOUT = "our tools/hitch"
HOSTNAME = "devbox.example.test"
URL = f"https://{HOSTNAME}/mcp"
TOKEN = base64.b64encode(json.dumps({"a": "a", "t": "t" * 36, "s": "s"}).encode()).decode()


@pytest.fixture(scope="module")
def pem(tmp_path_factory):
    return certificate(tmp_path_factory.mktemp("edge") / "edge.pem")


@pytest.fixture(scope="module")
def cloudflared(engine, pem):
    image = stand_in(engine, images.ensure_images(engine.api).appliance, pem)
    yield image
    engine.images.remove(image)


@pytest.fixture(scope="module")
def served(engine, cloudflared, tmp_path_factory):
    folder = tmp_path_factory.mktemp("devbox")
    workspace = folder / 'My "Prüf" $HOME, v1'
    # Compose is given another path to the checkout than the one in the workspace.
    (workspace / CHECKOUT).mkdir(parents=True)
    (folder / "link").symlink_to(workspace / CHECKOUT)
    devbox = Devbox(folder / "hitch", engine, folder / "link")
    write(devbox.checkout, {"tunnel-token": f"{TOKEN}\n"})
    devbox.configure(HITCH_TUNNEL_IMAGE=cloudflared, HITCH_TOOLS="full")
    devbox.configure(HITCH_GIT_NAME='Ada "A" L', HITCH_GIT_EMAIL="ada@example.com")
    try:
        yield Served(devbox, workspace, "toolsets: [memory, python, preview, context]")
    finally:
        devbox.purge()


def create(path):
    return {"edits": [{"path": path, "action": "create", "newText": "new\n"}]}


def test_the_checkout_is_protected_and_its_secrets_are_hidden(served):
    client, before = served.client, snapshot(served.workspace / CHECKOUT)
    override = f"{CHECKOUT}/compose.override.yaml"
    assert client.error("apply_patch", **create(override))["error"] == "APPROVAL_REQUIRED"
    result = client.sh("cat tunnel-token; ls -A . build-network; echo >>Dockerfile", cwd=CHECKOUT)
    [held] = result["withheld"]
    assert (held["path"], held["reason"]) == (f"{CHECKOUT}/Dockerfile", "protected")
    assert served.hitch.owner("reject", held["approvalId"])["status"] == "rejected"
    seen = set(result["stdout"].split())
    assert ("Dockerfile" in seen, seen & {TOKEN, "tunnel-token", "pip.conf"}) == (True, set())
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


def test_toolsets_work_or_refuse_and_the_owner_deletes_a_memory(served):
    project, devbox = served.project({"AGENTS.md": "Use tabs"}), served.hitch

    def called(name, **arguments):
        return served.client.outcome("call_capability", name=name, arguments=arguments)[1]

    assert "toolpy" in [tool["name"] for tool in served.client.rpc("tools/list")["tools"]]
    assert called("toolpy", code="6 * 7", cwd=project.path(""))["result"] == 42
    assert "Use tabs" in str(called("context_info", path=project.path("")))
    refusal = called("browser_session", action="start", url="http://localhost:8000/")
    assert refusal["error"] == "NOT_AVAILABLE"
    called("memory_remember", title="Releasing", content="Tag first")
    (found,) = devbox.owner("memory", "list", "tag")["memories"]
    assert "Tag first" in str(devbox.owner("memory", "show", found["id"]))
    assert devbox.owner("memory", "delete", found["id"])["deleted"] == found["id"]
    assert called("memory_search", query="tag")["memories"] == []


def test_a_token_needs_no_browser(served):
    minted = served.hitch.owner("token", "--scope", "workspace.read")
    client = Connection(served.hitch.url, minted["accessToken"])
    assert client("list_workspaces")
    assert client.error("apply_patch", **create("x"))["error"] == "INSUFFICIENT_SCOPE"


def test_a_workspace_is_withdrawn_and_shared_again(served):
    devbox, client = served.hitch, served.hitch.connect()
    grant = devbox.owner("clients")["grants"][-1]
    named = (grant["grantId"], grant["workspaces"][0]["workspaceId"])
    assert devbox.owner("clients", "deny", *named)["ok"]
    assert client.error("workspace_info", workspace=named[1])["error"] == "UNKNOWN_WORKSPACE"
    assert devbox.owner("clients", "grant", *named)["ok"]
    assert client("workspace_info", workspace=named[1])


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


def through_the_tunnel(hitch, pem):
    """A client that has paired and called, from outside."""
    (tunnel,) = hitch.containers("tunnel")
    (network,) = tunnel.attrs["NetworkSettings"]["Networks"].values()
    outsider = Outsider(hitch, URL, (network["IPAddress"], 8443), pem)
    assert outsider.is_admitted(outsider.connect())
    assert tunnel.attrs["HostConfig"]["RestartPolicy"]["Name"] == "unless-stopped"
    return outsider


def on_show(hitch):
    """What anyone who may use the engine can read without entering a container."""
    services = [
        each for role in ("bridge", "launcher", "tunnel") for each in hitch.containers(role)
    ]
    return repr([(each.attrs, each.logs(), each.top()) for each in services])


@pytest.mark.extended
def test_a_named_tunnel_needs_its_hostname_and_shows_its_token_nowhere(served, pem):
    devbox = served.hitch
    assert devbox.containers("tunnel") == []
    devbox.configure(COMPOSE_PROFILES="tunnel")
    assert devbox.compose("up", "-d", "--no-build", check=False).returncode != 0
    assert "HITCH_HOSTNAME is not a hostname" in devbox.compose("logs", "check").stdout

    devbox.configure(HITCH_HOSTNAME=HOSTNAME)
    started = devbox.compose("up", "-d", "--no-build")
    eventually(lambda: devbox.owner("status")["tunnelReady"])
    outsider = through_the_tunnel(devbox, pem)
    status = devbox.owner("status")
    assert status["mcpUrl"] == status["lastCall"]["url"] == URL
    assert outsider.http.get("/owner/status").status_code == 404
    assert served.project().out("cat a.txt") == "a\n"
    assert TOKEN not in on_show(devbox) + started.stderr + devbox.compose("config").stdout

    tokens = outsider.connect()
    assert devbox.owner("revoke")["ok"]
    assert not outsider.is_admitted(tokens)
    served.client = devbox.connect()


def test_what_hitch_compose_prints_runs_with_its_tunnel(cloudflared, hitch, pem, tmp_path):
    root, file = repository(tmp_path / "$app", {"a.txt": "a\n"}), tmp_path / "hitch.yaml"
    hitch.environment["HITCH_TUNNEL_IMAGE"] = cloudflared
    hitch.id = Instance(hitch.state_dir).id
    hitch.ok("workspace", "add", root)
    hitch.ok("tunnel", "named", HOSTNAME, input=TOKEN)
    file.write_text(hitch.cli("compose").stdout)
    subprocess.run([*compose_command(), "-f", file, "up", "-d", "--pull", "never"], check=True)
    eventually(lambda: hitch.json("status").get("tunnel", {}).get("state") == "ready")
    through_the_tunnel(hitch, pem)
    assert hitch.cli("run", "cat", "a.txt", cwd=root).stdout == "a\n"
    assert TOKEN not in on_show(hitch) + file.read_text()
