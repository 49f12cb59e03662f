"""The tunnels, with stand-ins for their programs. Each start costs seconds, so tests are long."""

import base64
import json
import re
import signal
import subprocess
import sys

import pytest

from hitch.launcher.containers.spec import INSTANCE_LABEL
from hitch_cli.deploy import images
from hitch_cli.deploy.host import any_free_port
from hitch_cli.deploy.instance import Instance
from hitch_cli.deploy.stack import Stack
from hitch_cli.deploy.tunnels import lifecycle
from hitch_cli.deploy.tunnels.health import check_reachability
from hitch_cli.deploy.tunnels.program import IMAGE_VARIABLE
from support.appliance import CHECKOUT, eventually
from support.doctor import doctoring
from support.oauth import refusal
from support.tunnels import Outsider, build, certificate, stand_in

AUTHTOKEN = "2dummyDummyDummyDummyDummy1_3dummyDummyDummyDummy"


def cloudflare_token(secret):
    return base64.b64encode(json.dumps({"a": "a", "t": "t" * 36, "s": secret}).encode()).decode()


@pytest.fixture(scope="module")
def pem(tmp_path_factory):
    return certificate(tmp_path_factory.mktemp("edge") / "edge.pem")


@pytest.fixture(scope="module")
def stand_ins(engine, pem):
    usual = stand_in(engine, images.ensure_images(engine.api).appliance, pem)
    # Without a name it would go with the last image that is made from it.
    engine.api.tag(usual, "hitch-stand-in", usual[-12:])
    made = {m: build(engine, f"FROM {usual}\nENV STAND_IN={m}") for m in ("slow", "refused")}
    yield made | {"usual": usual}
    for image in (*made.values(), usual):
        engine.images.remove(image)


@pytest.fixture
def rig(stand_ins, pem, hitch, tmp_path, monkeypatch):
    return Rig(hitch, stand_ins, pem, tmp_path / "app", monkeypatch)


class Rig:
    def __init__(self, hitch, stand_ins, pem, app, monkeypatch):
        self.hitch, self.stand_ins, self.pem = hitch, stand_ins, pem
        self.monkeypatch = monkeypatch
        self.stack = Stack(hitch.engine.api, Instance(hitch.state_dir.resolve()))
        hitch.id = self.stack.instance.id
        app.mkdir()
        # Not the usual port, which another test's instance would take during a stop.
        self.first_start = ("-w", app, "--port", any_free_port())

    def use(self, mode):
        self.hitch.environment[IMAGE_VARIABLE] = self.stand_ins[mode]
        self.monkeypatch.setenv(IMAGE_VARIABLE, self.stand_ins[mode])

    @property
    def container(self):
        (found,) = self.hitch.containers("tunnel")
        return found

    def touch(self, name):
        self.container.exec_run(["touch", f"/tmp/{name}"], detach=True)

    def outsider(self, url):
        (network,) = self.container.attrs["NetworkSettings"]["Networks"].values()
        return Outsider(self.hitch, url, (network["IPAddress"], 8443), self.pem)

    def connected(self, url):
        outsider = self.outsider(url)
        tokens = outsider.connect()
        assert outsider.is_admitted(tokens)
        return outsider, tokens

    def crash(self):
        """Returns the status once the engine has brought the tunnel back."""
        restarts = self.container.attrs["RestartCount"]
        self.touch("die")
        eventually(lambda: self.container.attrs["RestartCount"] > restarts)
        eventually(lambda: self.now.tunnel.ok)
        return self.now

    @property
    def now(self):
        return check_reachability(self.stack)

    def everything_on_show(self):
        """What anyone who may use the engine can read without entering a container."""
        own = {"label": f"{INSTANCE_LABEL}={self.hitch.id}"}
        found = self.hitch.engine.containers.list(True, filters=own, ignore_removed=True)
        services = [each for each in found if each.labels["dev.hitch.role"] != "sandbox"]
        files = [file.read_text() for file in self.hitch.state_dir.iterdir() if file.is_file()]
        return repr([[(each.attrs, each.logs()) for each in services], files])


def assert_quick_status_is_the_full_one(hitch):
    """A repeated option, or `--`, is left to the full command."""
    zone = {"TZ": "Asia/Kolkata"}
    assert hitch.ok("status", env=zone) == hitch.ok("status", "--json", env=zone)
    command = [sys.executable, "-X", "importtime", "-m", "hitch_cli", "status"]
    quick = subprocess.run(command, env=hitch.environment | zone, capture_output=True, text=True)
    assert quick.stdout == hitch.cli("status", "--", env=zone).stdout
    assert not re.findall(r"\b(?:pydantic|typer|docker)$", quick.stderr, re.M)


@pytest.mark.extended
def test_a_quick_tunnel_keeps_its_address_and_a_new_one_is_said_until_reconnected(rig, tmp_path):
    hitch = rig.hitch
    rig.use("usual")
    up = hitch.ok("up", *rig.first_start)
    first, tunnel = up["mcpUrl"], rig.container.id
    assert first.endswith(".trycloudflare.com/mcp")
    assert (up["tunnel"]["kind"], up["tunnel"]["state"]) == ("quick", "ready")

    # No stranger's call, pairing, minted token or client on loopback is ChatGPT connected.
    outsider, hitch.url = rig.outsider(first), up["localUrl"]
    assert not outsider.is_admitted({"access_token": "wrong"})
    tokens = outsider.connect()
    assert outsider.is_admitted({"access_token": hitch.ok("token", "--public")["accessToken"]})
    hitch.connect()("list_workspaces")
    assert rig.now.connection.state == "waiting"
    assert outsider.is_admitted(tokens)
    assert "connected: the last call" in hitch.cli("status").stdout

    # The bridge's container is replaced, then stopped by Ctrl+C, then started again.
    (tmp_path / "web").mkdir()
    command = [CHECKOUT / "scripts/hitch", "up", "-w", tmp_path / "web"]
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, env=hitch.environment, text=True, **pipes) as process:
        assert any("Ctrl+C" in line for line in process.stdout), process.stderr.read()
        assert outsider.is_admitted(tokens)
        process.send_signal(signal.SIGINT)
        assert "its address is kept" in process.communicate()[1]
    assert hitch.ok("stop")["tunnelOpen"]
    assert outsider.call(tokens).status_code == 502
    assert "at the same address" in hitch.cli("restart").stdout
    assert (rig.now.public_url, rig.now.connection.state) == (first, "connected")
    assert (rig.container.id, outsider.is_admitted(tokens)) == (tunnel, True)

    assert_quick_status_is_the_full_one(hitch)

    # Cloudflare forgets it. With no command from the owner, the bridge gets a new name.
    (bridge,) = hitch.containers("bridge")
    rig.touch("sleep")
    eventually(lambda: bridge.logs().count(b"The public address is now") == 3)
    eventually(lambda: rig.now.tunnel.ok)
    assert bridge.logs().count(b"The address has changed. In ChatGPT, delete") == 1
    second = rig.now.public_url
    assert second != first
    for verb in (["status"], ["up", "-d"], ["doctor"]):
        said = hitch.cli(*verb).stdout
        assert all(
            w in said for w in ("has changed", first, second, "delete the old", "Add custom")
        )
    newcomer = rig.outsider(second)
    assert refusal(newcomer.call(tokens, host=first.split("/")[2])) == (421, "unknown_host")
    assert not newcomer.is_admitted(tokens)
    assert hitch.ok("restart")["connection"]["state"] == "changed"
    rig.connected(second)
    assert rig.now.connection.state == "connected"

    assert hitch.ok("off")["revoked"]
    assert hitch.containers("tunnel") == []


def test_without_a_tunnel_hitch_serves_locally_and_says_why(rig):
    hitch = rig.hitch
    up = hitch.cli("up", *rig.first_start, "--json")
    started = json.loads(up.stdout)
    assert (started["mcpUrl"], started["connection"]["state"]) == (
        started["localUrl"],
        "unreachable",
    )
    assert "does not have the image" in started["tunnel"]["message"]
    assert "Pulling" not in up.stderr

    rig.use("refused")
    said = hitch.cli("up", "-d")
    assert said.returncode == 0
    assert all(words in said.stdout for words in ("429 Too Many", "Wait a few", "--public-url"))
    assert rig.container.attrs["RestartCount"] >= 2
    hitch.url = started["localUrl"]
    assert hitch.connect()("list_workspaces")["workspaces"]

    # A slow start is reported, and left to finish: a restart would only begin it again.
    rig.use("slow")
    lifecycle.ensure_tunnel(rig.stack, wait_seconds=0)
    slow = rig.container.id
    eventually(lambda: "i/o timeout" in rig.now.tunnel.message)
    lifecycle.ensure_tunnel(rig.stack, wait_seconds=0)
    assert (rig.now.tunnel.state, rig.now.public_url) == ("connecting", None)
    rig.touch("go")
    assert hitch.ok("up")["mcpUrl"].endswith(".trycloudflare.com/mcp")
    assert (rig.container.id, rig.container.attrs["RestartCount"]) == (slow, 0)

    rig.use("usual")
    rig.container.kill()
    eventually(lambda: rig.now.tunnel.state == "stopped")
    assert hitch.ok("tunnel", "restart")["tunnel"]["state"] == "ready"
    assert hitch.ok("tunnel", "transport", "quic")["tunnel"]["state"] == "ready"
    assert "Initial protocol quic" in hitch.cli("tunnel", "logs").stdout

    assert hitch.ok("tunnel", "none")["connection"]["state"] == "local"
    assert hitch.ok("up")["mcpUrl"] == started["localUrl"]
    assert hitch.containers("tunnel") == []


@pytest.mark.extended
def test_a_named_tunnel_by_login_and_by_token(rig):
    hitch = rig.hitch
    rig.use("usual")
    for hostname, words in (
        ("taken.example.test", "already exists"),
        ("a.b.test", "another domain"),
    ):
        assert words in hitch.json("tunnel", "named", hostname, "--login")["error"]["message"]
    login = hitch.cli("tunnel", "named", "again.example.test", "--login")
    assert "https://login.example.test/" in login.stderr
    assert "eyJ" not in login.stdout + login.stderr
    # The account's certificate went with its volume.
    assert rig.stack.volumes() == [f"hitch-{hitch.id}-tunnel-credentials"]
    assert hitch.containers("tunnel-errand") == []

    up = hitch.ok("up", *rig.first_start)
    assert (up["mcpUrl"], up["tunnel"]["state"]) == ("https://again.example.test/mcp", "ready")
    rig.connected(up["mcpUrl"])
    back = rig.crash()
    assert (back.public_url, back.connection.state) == (up["mcpUrl"], "connected")

    wrong = hitch.ok("tunnel", "named", "again.example.test", input=cloudflare_token("wrong"))
    assert "token is not valid" in wrong["tunnel"]["message"]
    assert "Give the token again" in wrong["tunnel"]["advice"][0]

    token = cloudflare_token("s")
    pasted = f"sudo cloudflared service install {token}\n"
    said = hitch.cli("tunnel", "named", "hitch.example.test", input=pasted)
    assert all(w in said.stdout for w in (f"http://hitch-{hitch.id}-bridge:8000", "has changed"))
    rig.connected("https://hitch.example.test/mcp")
    assert token not in said.stdout + said.stderr + rig.everything_on_show()

    # Its address does not depend on it, so nothing is left open.
    assert not hitch.ok("stop")["tunnelOpen"]
    assert rig.container.status == "exited"
    hitch.ok("off", "--purge")
    assert rig.stack.volumes() == []


@pytest.mark.extended
def test_ngrok_at_its_static_domain(rig):
    hitch, url, revoked = rig.hitch, "https://static.example.test/mcp", "revoked_" * 3
    rig.use("usual")
    hitch.ok("tunnel", "ngrok", "static.example.test", input=revoked)
    said = hitch.cli("up", "-d", *rig.first_start).stdout
    assert all(words in said for words in ("ERR_NGROK_107", "Give the authtoken again"))
    assert revoked not in said + hitch.cli("tunnel", "logs").stdout

    chosen = hitch.ok("tunnel", "ngrok", "static.example.test", input=AUTHTOKEN)
    assert (chosen["publicUrl"], chosen["tunnel"]["state"]) == (url, "ready")
    rig.connected(url)
    assert rig.crash().connection.state == "connected"
    shown = rig.everything_on_show()
    assert "started tunnel" in shown
    assert AUTHTOKEN not in shown
    assert "starting web service" not in shown

    # What the run before it logged does not make a slow start look ready.
    rig.use("slow")
    lifecycle.ensure_tunnel(rig.stack, wait_seconds=0)
    rig.touch("go")
    eventually(lambda: rig.now.tunnel.ok)
    rig.touch("die")
    eventually(lambda: rig.container.logs().count(b"session established") == 2)
    assert (rig.now.tunnel.state, rig.now.connection.state) == ("connecting", "unreachable")

    # Once its grant is revoked, a client's last call proves nothing.
    rig.use("usual")
    hitch.ok("off")
    hitch.ok("up")
    assert (rig.now.public_url, rig.now.connection.state) == (url, "waiting")


@pytest.mark.extended
def test_doctor_live_follows_a_quick_tunnel_and_says_when_its_address_changes(rig):
    rig.use("usual")
    url = rig.hitch.ok("up", *rig.first_start)["mcpUrl"]
    with doctoring(rig.hitch) as doctor:
        doctor.wait_for("pairing code is")
        rig.connected(url)
        doctor.wait_for("call list_directory")
        rig.crash()
        answer, states, report = doctor.finish(1)
    assert (states["tunnel"], states["token"]) == ("failed", "passed")
    assert answer["steps"][0]["detail"] == "The address has changed."
    assert "trycloudflare" not in report
