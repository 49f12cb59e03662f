"""A wheel and a git URL. Each has a version of its own, so its image has never been built."""

import asyncio
import json
import secrets
import shutil
import signal
import socket
import subprocess
import zipfile
from pathlib import Path

import httpx2
import pytest
from mcp import Client

from e2e.test_main_job import SHOP, fail_patch_pass, sdk_auth
from hitch.launcher.containers.browser import SITE_VARIABLE
from hitch_cli.deploy import images
from hitch_cli.deploy.host import any_free_port
from support.browser import this_machine
from support.chatgpt import StandIn
from support.client import Connection, tokens
from support.installing import UV, Installed, source, source_files, wheel
from support.trees import SECRET, git, repository, write

PLACES = {
    "appliance/": "",
    "cli/": "",
    "Dockerfile": "hitch_bundle/Dockerfile",
    "images/": "hitch_bundle/images/",
    "policies/": "hitch_bundle/policies/",
}
LITTER = [
    f"{folder}/{name}"
    for folder in (".", "appliance/hitch", "cli/hitch_cli", "images", "images/sandbox", "policies")
    for name in (".env", ".DS_Store", "__pycache__/old.pyc", ".venv/pyvenv.cfg")
]


def release(number):
    return f"{number}.0+test{secrets.token_hex(4)}"


@pytest.fixture
def installed(tmp_path, engine):
    instance = Installed(tmp_path / "user", engine)
    instance.built = []
    yield instance
    instance.purge()
    for image in instance.built:
        engine.images.remove(image)


def builds_and_starts(installed, version, *roots):
    built = installed.cli("images", "build")
    appliance, sandbox = built.stdout.split()
    assert f"Building {appliance}" in built.stderr
    installed.built.append(appliance)
    # A tag is a digest of the build's files, so the package holds all that the checkout does.
    assert sandbox == images.ensure_images(installed.engine.api).sandbox
    installed.up(*roots)
    assert running_version(installed) == version


def running_version(installed):
    (bridge,) = installed.containers("bridge")
    ask = ["/hitch/venv/bin/python", "-Ic", "import hitch; print(hitch.__version__)"]
    return bridge.exec_run(ask).output.decode().strip()


def does_the_main_job(installed, project):
    async def session():
        async with Client(installed.url, auth=sdk_auth(installed.url, code)) as client:
            await fail_patch_pass(client, ".")

    code = installed.pairing_code()
    asyncio.run(session())
    assert git(project, "status", "--porcelain", "--ignored") == " M shop.py\n"


def test_the_wheel_holds_every_source_file_and_no_litter(tmp_path):
    with zipfile.ZipFile(wheel(write(source(tmp_path), dict.fromkeys(LITTER, SECRET)))) as archive:
        held = {name for name in archive.namelist() if ".dist-info/" not in name}
    assert held == {
        name.replace(here, there, 1)
        for name in source_files()
        for here, there in PLACES.items()
        if name.startswith(here)
    }
    needed = {"hitch/bridge/oauth/consent.html", "hitch_cli/admin/environments/scripts/python.sh"}
    assert needed | {"hitch_bundle/images/sandbox/Dockerfile"} <= held


@pytest.mark.extended
def test_a_git_url_gives_a_hitch_that_does_the_main_job(installed, tmp_path):
    version, project = release(1), repository(tmp_path / "shop", SHOP)
    origin = repository(source(tmp_path / "origin", version), {})
    installed.install(f"git+{origin.as_uri()}")
    shutil.rmtree(origin)
    builds_and_starts(installed, version, project)
    does_the_main_job(installed, project)


@pytest.mark.extended
def test_a_wheel_does_the_main_job_and_its_upgrade_keeps_every_grant(installed, tmp_path):
    old, new, project = release(1), release(2), repository(tmp_path / "shop", SHOP)
    installed.install(wheel(source(tmp_path / "old", old)))
    shutil.rmtree(tmp_path / "old")
    builds_and_starts(installed, old, project)
    does_the_main_job(installed, project)
    url, grant = installed.url, tokens(installed.url, installed.pairing_code())
    reader = installed.connect("workspace.read")
    installed.environment["ZCODE_HOME"] = str(installed.home)
    config = Path(installed.ok("agents", "install", "zcode")["agents"][0]["config"])

    installed.install(wheel(source(tmp_path / "new", new)))
    program = json.loads(config.read_text())["mcp"]["servers"]["hitch"]["command"]
    assert subprocess.check_output([program, "--version"], env={}, text=True) == f"hitch {new}\n"
    installed.up()
    installed.built += installed.containers("bridge")[0].image.tags
    assert (running_version(installed), installed.url) == (new, url)
    assert installed.containers("launcher")[0].image.tags == installed.built[1:]

    assert Connection(url, grant["access_token"]).sh("pytest -q")["exitCode"] == 0
    assert reader.error("run_command", command=["true"])["error"] == "INSUFFICIENT_SCOPE"
    form = {name: grant[name] for name in ("client_id", "refresh_token")}
    form["grant_type"] = "refresh_token"
    renewed = httpx2.post(url.replace("/mcp", "/oauth/token"), data=form, trust_env=False).json()
    assert Connection(url, renewed["access_token"])("git_status")["unstaged"]
    installed.ok("undo")
    assert git(project, "status", "--porcelain") == ""


@pytest.mark.extended
def test_the_browsers_image_is_built_when_it_is_first_needed(installed, tmp_path):
    origin = repository(source(tmp_path / "origin", release(1)), {})
    installed.install(f"git+{origin.as_uri()}")
    project = repository(tmp_path / "shop", SHOP)
    with StandIn(this_machine(installed.engine)) as site:
        installed.environment[SITE_VARIABLE] = site.url
        started = installed.cli("up", "-d", "--no-tunnel", "-w", project)
        enabled = installed.cli("browser", "enable", "--yes")
        first, second = (installed.cli("doctor", "--control-plane") for _ in range(2))
    installed.id = installed.ok("status")["instance"]
    for role in ("browser", "bridge"):
        installed.built += installed.containers(role)[0].image.tags
    said = ["Building hitch-browser" in each.stderr for each in (started, enabled, first, second)]
    assert said == [False, False, True, False]
    assert f"Building {installed.built[0]}" in first.stderr
    assert site.languages, first.stdout


@pytest.mark.extended
def test_the_first_up_serves_while_it_builds_and_a_broken_build_is_taken_up(installed, tmp_path):
    """The sandbox's last step asks this test whether to wait, fail or succeed."""
    project, origin = repository(tmp_path / "shop", SHOP), source(tmp_path / "origin")
    server = socket.create_server(("127.0.0.1", 0))
    server.settimeout(120)
    ask = f"exec 3<>/dev/tcp/127.0.0.1/{server.getsockname()[1]}; read -u 3 code; exit $code"
    with (origin / "images/sandbox/Dockerfile").open("a") as dockerfile:
        dockerfile.write(f"RUN bash -c '{ask}' # {secrets.token_hex()}\n")
    installed.install(f"git+{repository(origin, {}).as_uri()}")

    # Not the usual port, which another test's instance would take during a stop.
    usual = ("--no-tunnel", "-w", project, "--port", str(any_free_port()))

    def start_up(*options):
        command = [installed.folder / "bin/hitch", "up", *usual, *options]
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        process = subprocess.Popen(command, env=installed.environment, text=True, **pipes)
        return process, server.accept()[0]

    up, _waiting = start_up()
    up.send_signal(signal.SIGINT)
    said, progress = up.communicate()
    assert (up.returncode, "Pairing code" in said, "Traceback" in progress) == (130, True, False)
    assert all(words in progress for words in ("Step 1/", "interrupted, and hitch has stopped"))
    assert not installed.ok("status")["running"]

    up, step = start_up("-d")
    status = installed.ok("status")
    installed.url, installed.id = status["localUrl"], status["instance"]
    client = installed.connect()
    assert client("read_file", path="shop.py")
    refusal = client.error("run_command", command=["true"])
    assert "not built yet" in refusal["message"]
    assert "meanwhile" in refusal["hint"]
    refusal = installed.json("env", "build", "--yes", cwd=project)["error"]
    assert (refusal["code"], "not built yet" in refusal["message"]) == ("SANDBOX_UNAVAILABLE", True)
    step.sendall(b"1\n")
    assert "serves without commands" in up.communicate()[1]
    assert up.returncode == 1
    assert "commands are off" in installed.cli("status").stdout

    # The bridge is not restarted, which would void a consent page that is open.
    started = installed.containers("bridge")[0].attrs["State"]["StartedAt"]
    up, step = start_up("-d")
    step.sendall(b"0\n")
    said, progress = up.communicate()
    assert "checks passed" in said, progress
    assert client.sh("echo works")["stdout"] == "works\n"
    assert installed.containers("bridge")[0].attrs["State"]["StartedAt"] == started
    sandbox = installed.ok("images", "build")["images"]["sandbox"]

    installed.ok("off")
    installed.engine.images.remove(sandbox)
    up, step = start_up("-d")
    step.sendall(b"0\n")
    assert "Commands are ready" in up.communicate()[1]
    installed.built.append(sandbox)

    write(origin, {"NEWS": "new"}), git(origin, "add", "NEWS"), git(origin, "commit", "-m", "News")
    installed.environment |= {
        "PATH": f"{UV.parent}:{installed.environment['PATH']}",
        "UV_TOOL_DIR": str(installed.tools),
        "UV_TOOL_BIN_DIR": str(installed.folder / "bin"),
    }
    upgraded = installed.ok("upgrade")
    assert upgraded["after"] == git(origin, "rev-parse", "HEAD").strip()
    assert installed.cli("run", "--", "echo", "works", cwd=project).stdout == "works\n"
