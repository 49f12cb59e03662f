"""The layer of dependencies, as commands meet it."""

import pytest

from support.appliance import eventually
from support.building import ANSWER, Owner, sandbox_info
from support.trees import snapshot, write

FILES = {"requirements.txt": "hitch-answer==1.0\n", "test_it.py": f"def test_it(): {ANSWER}\n"}
VERSION = f"python -c '{ANSWER}'"


@pytest.fixture(scope="module")
def owner(served, index):
    return Owner(served.hitch, index)


@pytest.fixture(scope="module")
def project(served, owner):
    """Built, beside a `.venv` of the host's whose interpreter is gone."""
    project = served.project(FILES)
    write(project.root, {".venv/pyvenv.cfg": "home = /gone\n", ".venv/bin/host-only": ""})
    (project / ".venv/bin/python").symlink_to("/gone/python")
    owner.build(project)
    return project


def test_tests_run_from_the_sandboxs_own_environment(project):
    before = snapshot(project.root)
    result = project.run("pytest", "-q")
    assert (result["exitCode"], result["changes"], result["withheld"]) == (0, [], [])
    assert "host-only" not in project.out("ls .venv/bin")
    assert snapshot(project.root) == before


@pytest.mark.parametrize(
    "harm",
    [
        "echo 'VERSION = 0' > $(python -c 'import hitch_answer as a; print(a.__file__)')",
        "rm -r .venv .hitch-env; echo > .venv; mkdir -p .hitch-env/0/bin; echo > .hitch-env/x",
    ],
)
def test_the_next_command_sees_the_original_of_an_altered_dependency(project, harm):
    before = snapshot(project.root)
    result = project.sh(f"{harm}; {VERSION}")
    assert result["stdout"] != "1.0\n"
    assert project.out(f"test ! -e .hitch-env/x && {VERSION}") == "1.0\n"
    assert snapshot(project.root) == before


def test_a_subprocess_buffers_as_on_the_host_unless_it_writes_to_the_commands_output(project):
    child = "import os, sys; print(sys.stdout.write_through, sys.stdout.line_buffering)"
    parent = f"""import subprocess as s
print(s.check_output(["python", "-c", "{child}"], text=True), end="")
s.run(["python", "-c", "{child}"])"""
    assert project.run("python", "-c", parent)["stdout"] == "False False\nFalse True\n"


def test_only_a_failure_that_looks_like_a_missing_package_names_the_build(project):
    assert "`hitch env build`" in project.run("python", "-c", "import hitch_extra")["hint"]
    assert "`hitch env build`" in project.run("no-such-linter")["hint"]
    assert project.run("false")["hint"] is None


@pytest.mark.extended
def test_missing_then_ready_then_stale_then_reset(served, owner):
    project = served.project(FILES | {".gitignore": "out"})
    assert sandbox_info(project)["dependencies"] == "missing"
    assert "not installed: call request_build" in project.run("pytest")["hint"]

    owner.build(project)
    assert sandbox_info(project) == {"dependencies": "ready", "managers": ["pip"]}
    job = project.sh(f"read -r _; {VERSION}", interactive=True, wait_ms=500)

    write(project.root, {"requirements.txt": "hitch-answer==2.0\n# \x1b[2J\n"})
    assert "stale, as requirements.txt changed" in project.run("false")["hint"]
    assert "stale: requirements.txt changed" in owner.cli(project, "show").stdout
    done = owner.cli(project, "build", "--yes")
    assert "| -hitch-answer==1.0\n| +hitch-answer==2.0\n| +# \\x1b[2J\n" in done.stderr
    assert project.out(f"echo > out; {VERSION}") == "2.0\n"

    assert owner.cli(project, "reset").returncode == 0
    assert owner.show(project)["state"] == "missing"
    assert project.out("ls -A | grep -e venv -e out; true") == ""

    # A job keeps the layer with which it began.
    project.client("control_job", job_id=job["jobId"], action="write", input="\n")
    read = {"job_id": job["jobId"], "wait_ms": 1000}
    eventually(lambda: project.client("read_job", **read)["status"] == "exited")
    assert project.client("read_job", **read)["stdout"] == "1.0\n"
