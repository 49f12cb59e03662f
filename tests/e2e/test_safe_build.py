"""Code that the model could have edited has no network and no login in a build.

Each test starts the listeners that such code must not reach.
"""

import json
import socket
import ssl
from pathlib import Path

import pytest

from hitch_cli.admin.environments.network import make_certificates
from support.building import ANSWER, IMAGE_NODE, Owner
from support.index import BASIC, TOKEN, serving
from support.trees import SECRET, write

# Notes where it ran, tries the listener directly and through any proxy, and saves what it finds.
PROBE = """
echo "ran $1" | tee -a /workspace/ran.txt
for proxy in "" http://127.0.0.1:3128; do
    curl -s -m 2 -x "$proxy" INDEX/by-the-projects-code
    curl -s -m 2 -x "$proxy" LISTENER/
done
{ env; cat ~/.netrc ~/.npmrc ~/.yarnrc.yml /proc/*/environ; } >>/workspace/seen.txt 2>/dev/null
true
"""
BACKEND = """
import os
from flit_core.buildapi import *
os.system("sh probe.sh backend")
"""
PYPROJECT = """
[project]
name = "app"
version = "1"
description = ""
dependencies = ["hitch-answer"]
[build-system]
requires = ["flit_core"]
build-backend = "backend"
backend-path = ["."]
"""


@pytest.fixture(scope="module")
def owner(served, index):
    return Owner(served.hitch, index)


@pytest.fixture
def listener():
    """A port on the host's loopback that is no index."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        yield f"http://127.0.0.1:{server.getsockname()[1]}"
        with pytest.raises(BlockingIOError):
            server.accept()


@pytest.fixture(params=["login", "token in the address"])
def private(tmp_path, request):
    """An index that has HTTPS and wants a login, and the owner's settings for it."""
    authority, identity = make_certificates(["127.0.0.1"])
    system = Path(ssl.get_default_verify_paths().cafile).read_bytes()
    write(tmp_path, {"ca.pem": system + b"\n" + authority, "identity.pem": identity})
    with serving(tmp_path / "identity.pem") as index:
        registry = f"{index.url}/private/npm/"
        token = f"{registry.removeprefix('https:')}:_authToken=${{TOKEN}}"
        npmrc = f"@stand-in:registry={registry}\n{token}"
        if request.param == "token in the address":
            npmrc, index.private = (
                f"@stand-in:registry={index.url}/{TOKEN}/npm/",
                f"{index.url}/{TOKEN}",
            )
        write(tmp_path, {"npmrc": npmrc})
        settings = {"NPM_CONFIG_USERCONFIG": str(tmp_path / "npmrc"), "TOKEN": SECRET}
        settings |= {"PIP_EXTRA_INDEX_URL": f"{index.private}/simple"}
        yield index, settings | {"PIP_CERT": str(tmp_path / "ca.pem")}


def test_the_projects_code_has_no_network_and_no_login(served, owner, private, listener):
    index, settings = private
    probe = PROBE.replace("INDEX", f"{index.url}/private").replace("LISTENER", listener)
    own = {"name": "own", "version": "1.0.0", "scripts": {"install": "sh ../probe.sh dependency"}}
    package = {
        "dependencies": {"@stand-in/answer": "1", "own": "file:own"},
        "scripts": {"postinstall": "sh probe.sh postinstall"},
    }
    files = {"package.json": json.dumps(package), "own/package.json": json.dumps(own)}
    files |= {"pyproject.toml": PYPROJECT, "backend.py": BACKEND, "app.py": "", "probe.sh": probe}
    project = served.project(files)
    done = owner.cli(project, "build", "--yes", "--setup", "sh probe.sh setup", **settings)
    assert done.returncode == 0, done.stderr
    assert project.out(f"python -c '{ANSWER}'; answer") == "2.0\n42\n"
    ran = set(project.out("cat ran.txt").split()) - {"ran"}
    assert ran == {"backend", "dependency", "postinstall", "setup"}
    assert index.asked
    assert all(
        path.startswith(("/private/", f"/{TOKEN}/")) and "code" not in path for path in index.asked
    )
    assert "PATH=" in project.out("head -c 100000 seen.txt | grep -a PATH=")
    assert project.sh(f"grep -r -e {SECRET} -e {BASIC} -e {TOKEN} .")["exitCode"] == 1
    assert SECRET not in done.stderr + done.stdout


def test_a_manifest_cannot_send_the_fetch_to_a_local_address(served, owner, listener):
    project = served.project({"requirements.txt": f"evil @ {listener}/evil-1-py3-none-any.whl"})
    done = owner.cli(project, "build", "--yes")
    assert f"New source: {listener}/evil-1-py3-none-any.whl\n" in done.stderr
    assert f"hitch refused {listener}: " in done.stderr
    assert done.returncode == 1


def test_only_the_owner_can_add_a_local_index(served, owner):
    with serving() as other:
        wheel = f"{other.url}/files/hitch_answer-1.0-py3-none-any.whl"
        project = served.project({"requirements.txt": f"hitch-answer @ {wheel}"})
        assert "--index" in owner.failure(project)["hint"]
        assert other.asked == []
        owner.build(project, "--index", other.url)
    assert project.out(f"python -c '{ANSWER}'") == "1.0\n"


def test_a_package_that_only_running_code_names_is_shown(served, owner):
    setup = "from setuptools import setup\nsetup(name='a', install_requires='hitch-' + 'answer')"
    project = served.project({"setup.py": setup})
    done = owner.cli(project, "build", "--yes")
    assert "ask for more.\nNew Python packages (1):\n| hitch-answer\n" in done.stderr
    assert project.out(f"python -c '{ANSWER}'") == "2.0\n"


def test_a_hidden_npmrc_can_turn_install_scripts_off(served, owner):
    package = {"dependencies": {"@stand-in/answer": "1"}, "scripts": {"postinstall": "touch ran"}}
    npmrc = f"ignore-scripts=true\n//elsewhere.test/:_authToken={SECRET}\n"
    project = served.project({"package.json": json.dumps(package), ".npmrc": npmrc})
    owner.build(project)
    assert project.out("answer; ls -A | grep -e ran -e npmrc; true") == "42\n"


@pytest.mark.parametrize("private_part", ["mirror", "token"])
def test_a_lock_file_gets_no_address_that_is_the_owners_own(served, owner, tmp_path, private_part):
    # No installer fetches a package for another system.
    other = {"version": "1.0.0", "optional": True, "os": ["aix"]}
    other["resolved"] = "https://usual.test/other/-/other-1.0.0.tgz"
    package, locked, settings = {"name": "a"}, {}, {}
    if private_part == "mirror":
        package["optionalDependencies"], locked["node_modules/other"] = {"other": "1"}, other
    else:
        write(tmp_path, {"npmrc": f"@stand-in:registry={owner.index.url}/{TOKEN}/npm/"})
        settings["NPM_CONFIG_USERCONFIG"] = str(tmp_path / "npmrc")
    lock = json.dumps({"lockfileVersion": 3, "packages": {"": package, **locked}})
    package["dependencies"] = {"@stand-in/answer": "1"}
    files = {"package.json": json.dumps(package), "package-lock.json": lock, **IMAGE_NODE}
    project = served.project(files)
    done = owner.cli(project, "build", "--yes", **settings)
    assert project.out("answer") == "42\n", done.stderr
    assert (project / "package-lock.json").read_text() == lock
    assert "package-lock.json was not updated" in done.stdout + done.stderr
