"""hitch on engines of other kinds, each started for its test. Run it with `scripts/test --all`."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from support import engines
from support.appliance import CHECKOUT, Hitch
from support.users import ORDINARY_UID, command_as

pytestmark = [pytest.mark.extended, pytest.mark.timeout(3600)]
# Only root may use the socket of root's Podman, and the FUSE folder gives new files to root.
AS_ROOT = ("--all", "-k", "not bubblewrap and not container-user")
SUITE = ("tests/e2e/conformance", "tests/e2e/test_main_job.py", *AS_ROOT)
LEFT_OUT = {
    "podman": (),
    # It makes `Case` and `case`. See tests/sandbox/test_ignored_case.py instead.
    "shared-folder": ("test_files.py::test_any_name_that_a_command_makes",),
    "gvisor": (
        # The first needs `docker top`, and the second another container's sockets in /proc.
        "test_connect_to.py::test_a_command_shares_the_jobs_loopback",
        "test_forward.py::test_connections_stay_open",
        # docs/policy.md names these limits.
        "test_process.py::test_the_standard_streams_can_be_opened_by_name[container-root-over",
        "test_running_jobs.py::test_a_patch_an_edit_and_another_commands_change_arrive",
        "test_running_jobs.py::test_a_real_watcher",
    ),
}


@pytest.fixture(scope="module")
def folder(engine):
    # Not pytest's: a socket's path has to be short, and another user has to reach it.
    with tempfile.TemporaryDirectory(prefix="hitch-") as name:
        os.chmod(name, 0o755)
        yield Path(name)


@pytest.fixture
def run_on(folder):
    def run(kind, *command, environment=os.environ):
        if os.getuid() != 0:
            pytest.skip(f"{kind} was not run: it needs root")
        if missing := engines.find_missing(kind):
            pytest.skip(f"{kind} was not run: it needs {', '.join(missing)}")
        (folder / kind).mkdir()
        done = subprocess.run(
            engines.command_on(kind, folder / kind, *command),
            cwd=CHECKOUT,
            env=environment | {"PYTHONPATH": str(CHECKOUT / "tests")},
            stdout=subprocess.PIPE,
            text=True,
        )
        shutil.rmtree(folder / kind)
        if done.returncode == engines.CANNOT_START:
            pytest.skip(f"{kind} was not run: it does not start here:\n{done.stdout}")
        return done

    return run


@pytest.mark.parametrize("kind", LEFT_OUT)
def test_the_conformance_suite_and_the_main_job_pass(run_on, kind):
    if kind == "gvisor" and engines.has_old_gvisor():
        pytest.skip("gvisor was not run: it needs a runsc of 2024 or later on PATH")
    left_out = [f"--deselect=tests/e2e/conformance/{test}" for test in LEFT_OUT[kind]]
    pytest_command = (sys.executable, "-m", "pytest", "-p", "no:cacheprovider")
    done = run_on(kind, *pytest_command, *SUITE, *left_out)
    assert done.returncode == 0, done.stdout


def start_on(run_on, kind, folder, uid, policy):
    """Returns the answer of `hitch up`."""
    hitch = Hitch(folder / f"{kind}-owner", None)
    (workspace := hitch.folder / "workspace").mkdir()
    (file := hitch.folder / "policy.yaml").write_text(policy)
    up = ("up", "--no-tunnel", "--json", "-w", workspace, "--policy", file)
    command = command_as(uid, hitch, hitch.folder)
    return json.loads(run_on(kind, *command, *up, environment=hitch.environment).stdout)


def test_a_rootless_engine_that_cannot_limit_a_command_is_refused_for_only_that(run_on, folder):
    """Nothing delegates a control group to this engine, as systemd does to a user's."""
    error = start_on(run_on, "rootless", folder, ORDINARY_UID, "mode: write-exec")["error"]
    assert error["code"] == "ISOLATION_FAILED"
    assert "this engine. limits: " in error["message"]


def test_a_gvisor_that_ignores_control_groups_is_refused_for_only_that(run_on, folder):
    error = start_on(run_on, "gvisor", folder, 0, "sandbox: {runtime: unlimited}")["error"]
    assert error["code"] == "ISOLATION_FAILED"
    assert "this engine. limits: " in error["message"]
