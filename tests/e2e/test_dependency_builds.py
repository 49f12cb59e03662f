"""What a build can see and leave behind, and how it fails."""

import json
import os
import pty
import subprocess
from contextlib import contextmanager

import pytest

from hitch_cli.deploy.instance import Instance
from support.appliance import CHECKOUT
from support.building import ANSWER, IMAGE_NODE, Owner
from support.projects import Served
from support.trees import SECRET, git, snapshot, write

PINNED = {"requirements.txt": "hitch-answer==1.0\n"}


@pytest.fixture(scope="module")
def owner(served, index):
    return Owner(served.hitch, index)


def installing(script):
    """A project whose install script is `script`."""
    needs = {"@stand-in/answer": "1"}
    package = {"dependencies": needs, "scripts": {"postinstall": "sh install.sh"}}
    return {"package.json": json.dumps(package), "install.sh": script, **IMAGE_NODE}


def version(project):
    return project.out(f"python -c '{ANSWER}'").strip()


@contextmanager
def building(owner, project, until="waiting", words=("env", "build")):
    command = [CHECKOUT / "scripts/hitch", *words, "--json", "--yes"]
    settings = owner.hitch.environment | owner.settings()
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "stdin": subprocess.DEVNULL}
    with subprocess.Popen(command, cwd=project.root, env=settings, text=True, **pipes) as process:
        try:
            assert any(until in line for line in process.stderr)
            yield process
        finally:
            process.kill()


def test_an_install_script_sees_no_secret_and_changes_nothing_of_the_owners(served, owner):
    script = """
        { cat .env config/prod.yml note.txt; git show HEAD:.env; env; } > node_modules/seen 2>&1
        echo changed > note.txt; rm install.sh; echo made > made.txt
        echo planted > .env; echo planted > config/prod.yml; mkfifo pipe
    """
    files = {".env": SECRET, "config/prod.yml": SECRET, ".c2cignore": "prod.yml"}
    project = served.project(installing(script) | files | {"note.txt": "permitted\n"})
    before = snapshot(project.root)
    owner.build(project, AWS_SECRET_ACCESS_KEY=SECRET, CARGO_REGISTRY_TOKEN=SECRET)
    seen = project.out("cat node_modules/seen")
    assert "permitted" in seen
    assert SECRET not in seen
    shown = project.out("cat note.txt made.txt; ls install.sh .env config/* pipe 2>&-; true")
    assert shown == "permitted\nmade\ninstall.sh\n"
    assert snapshot(project.root) == before


def test_verify_has_the_dependencies_and_what_installing_generated(served, owner):
    project = served.project(installing("echo 1 >made.js") | {".gitignore": "made.js\nlater\n"})
    git(project.root, "config", "user.name", "Owner")
    git(project.root, "config", "user.email", "owner@example.com")
    owner.build(project)
    project.out("echo >later; echo >new.txt")
    check = ["sh", "-ec", "cat made.js new.txt; ls node_modules/@stand-in; test ! -e later"]
    project.client("git_commit", message="New", paths=[project.path("new.txt")], verify=check)
    assert git(project.root, "log", "-1", "--format=%s") == "New\n"


@pytest.mark.extended
def test_a_broken_manifest_and_an_unknown_package_lose_nothing(served, owner):
    project = served.project(PINNED | IMAGE_NODE)
    owner.build(project)
    write(project.root, {"web/package.json": '{\n"dependencies": }'})
    error = owner.failure(project)
    assert error["code"] == "MANIFEST_INVALID"
    assert "web/package.json cannot be used: Expecting value: line 2" in error["message"]
    assert owner.show(project)["state"] == "invalid"

    write(project.root, {"web/package.json": '{"dependencies": {"@stand-in/unknown": "1"}}'})
    write(project.root, {"requirements.txt": "hitch-answer==2.0\n"})
    error = owner.failure(project)
    assert (error["code"], "npm in web failed" in error["message"]) == ("BUILD_FAILED", True)
    assert "@stand-in/unknown" in error["message"]
    assert version(project) == "1.0"
    assert served.hitch.containers("builder") == []

    # A website only serves the project, so its failure does not end the build.
    write(project.root, {"website/package.json": '{"dependencies": {"@stand-in/unknown": "1"}}'})
    owner.build(project, "--skip", "web")
    shown = owner.show(project)
    assert (version(project), shown["state"]) == ("2.0", "ready")
    assert "npm in website failed, so that folder has no dependencies." in shown["built"]["notes"]
    assert "Installed     npm in website" not in owner.cli(project, "show").stdout
    owner.build(project)

    # Once it has been installed, a failure must not take its dependencies away.
    write(project.root, {"website/package.json": '{"dependencies": {"@stand-in/answer": "1"}}'})
    owner.build(project)
    assert "Installed     npm in website" in owner.cli(project, "show").stdout
    write(project.root, {"website/package.json": '{"dependencies": {"@stand-in/unknown": "1"}}'})
    assert "npm in website failed" in owner.failure(project)["message"]
    assert project.out("website/node_modules/.bin/answer") == "42\n"


@pytest.mark.extended
def test_a_build_waits_its_turn_and_clears_away_one_that_was_killed(served, owner):
    slow = served.project(installing("echo waiting >&2; sleep 300"))
    quick = served.project(installing("true"))
    with building(owner, slow) as first, building(owner, quick, "another build") as second:
        assert owner.show(quick)["state"] == "missing"
        first.kill()
        assert json.loads(second.communicate()[0])["ok"]
    assert [owner.show(each)["state"] for each in (slow, quick)] == ["missing", "ready"]
    assert served.hitch.containers("builder") == []


def test_a_request_whose_approval_was_killed_fails_and_can_be_made_again(served, owner):
    project = served.project()

    def request():
        slow = ["echo as''leep; sleep 300"]
        return project.client("request_build", path=project.path("."), setup=slow)["approvalId"]

    def status(name):
        return project.client("approval_status", approval_id=name)["status"]

    with building(owner, project, "asleep", ("approve", first := request())):
        pass
    with building(owner, project, "asleep", ("approve", second := request())) as process:
        assert (status(first), status(second)) == ("failed", "running")
        process.terminate()
        process.communicate()
    assert (status(second), served.hitch.containers("builder")) == ("failed", [])


def test_with_no_terminal_a_build_needs_yes(served, owner):
    project = served.project(installing("true"))
    error = json.loads(owner.cli(project, "build", "--json").stdout)["error"]
    assert (error["code"], owner.show(project)["state"]) == ("APPROVAL_REQUIRED", "missing")


def test_the_default_image_has_the_everyday_tools(served):
    tools = "autoreconf cmake ctest curl file jq less patch pg_config pkg-config sqlite3 unzip xz"
    assert len(served.project().out(f"command -v {tools}").split()) == len(tools.split())


@pytest.mark.extended
def test_a_full_disk_loses_nothing(hitch, engine, index, tmp_path):
    """The volume of layers is a small one in memory."""
    instance = Instance(hitch.state_dir.resolve()).id
    options = {"type": "tmpfs", "device": "tmpfs", "o": "size=128m,mode=1777"}
    labels = {"dev.hitch.instance": instance}
    engine.volumes.create(f"hitch-{instance}-layers", driver_opts=options, labels=labels)
    project = Served(hitch, tmp_path / "small").project(installing("true"))
    owner = Owner(hitch, index)
    owner.build(project)
    fillers = {
        "install.sh": "head -c 200M /dev/zero > node_modules/large",
        "large.bin": bytes(130 * 1024 * 1024),
    }
    for name, filler in [*fillers.items(), ("install.sh", "fallocate -l 100M x")]:
        write(project.root, {name: filler})
        assert owner.failure(project)["code"] == "DISK_FULL"
        (project / name).unlink()
        assert project.out("answer") == "42\n"


@pytest.mark.extended
def test_up_offers_the_build_and_a_changed_manifest_needs_consent(hitch, index, tmp_path):
    root = write(tmp_path / "app", PINNED)
    settings = Owner(hitch, index).settings()

    def at_a_terminal(typed, *arguments):
        ours, theirs = pty.openpty()
        os.write(ours, typed)
        command, environment = (
            [CHECKOUT / "scripts/hitch", *arguments],
            hitch.environment | settings,
        )
        with open(ours, "rb"), open(theirs, "rb") as terminal:
            subprocess.run(command, cwd=root, env=environment, stdin=terminal, capture_output=True)
        return hitch.ok("env", "show", cwd=root)["state"]

    assert [each["state"] for each in hitch.up(root)["dependencies"]] == ["missing"]
    assert "are missing: run `hitch env build`" in hitch.cli("up", "-d", "--no-tunnel").stdout
    assert at_a_terminal(b"y\ny\n", "up", "-d", "--no-tunnel", "-w", root) == "ready"
    write(root, {"requirements.txt": "hitch-answer==2.0\n"})
    assert at_a_terminal(b"n\n", "env", "build") == "stale"
    assert at_a_terminal(b"y\n", "env", "build") == "ready"
